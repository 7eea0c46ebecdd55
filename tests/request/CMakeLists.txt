drywood_test(request fields_test.cpp)
