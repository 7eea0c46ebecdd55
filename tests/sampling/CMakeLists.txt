drywood_test(sampling sampler_test.cpp)
