drywood_test(base base_test.cpp)
