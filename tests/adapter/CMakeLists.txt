drywood_test(adapter engine_test.cpp folder_test.cpp runner_test.cpp ../support/allocator.cpp)
