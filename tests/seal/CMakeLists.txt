drywood_test(seal seal_test.cpp)
target_link_libraries(test_seal PRIVATE drywood::seal)
