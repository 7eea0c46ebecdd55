drywood_test(codec codec_test.cpp)
