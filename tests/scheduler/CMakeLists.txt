drywood_test(scheduler policy_test.cpp simulation_test.cpp speculation_test.cpp)
