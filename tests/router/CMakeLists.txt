drywood_test(router classes_test.cpp failover_test.cpp local_test.cpp policy_test.cpp
             requests_test.cpp simulation.cpp)
