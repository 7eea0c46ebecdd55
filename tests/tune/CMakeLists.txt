drywood_test(tune gradient_test.cpp tuner_test.cpp)
