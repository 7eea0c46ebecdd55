drywood_test(format format_test.cpp)
