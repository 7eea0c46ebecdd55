drywood_test(scheduler fairness_test.cpp policy_test.cpp simulation_test.cpp speculation_test.cpp)
