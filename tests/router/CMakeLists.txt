drywood_test(router affinity_test.cpp classes_test.cpp failover_test.cpp local_test.cpp
             policy_test.cpp requests_test.cpp simulation.cpp)
