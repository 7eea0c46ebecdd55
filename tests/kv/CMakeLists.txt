drywood_test(kv kv_test.cpp)
