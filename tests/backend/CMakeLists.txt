drywood_test(backend attention_test.cpp linear_test.cpp)
