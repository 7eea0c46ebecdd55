drywood_test(quantize quantizer_test.cpp)
