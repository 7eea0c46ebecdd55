drywood_test(sampling processors_test.cpp sampler_test.cpp)
