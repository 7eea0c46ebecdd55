drywood_test(reply log_test.cpp)
