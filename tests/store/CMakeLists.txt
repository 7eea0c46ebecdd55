drywood_test(store directory_test.cpp faults_test.cpp format_test.cpp integrity_test.cpp
             policy_test.cpp snapshot_test.cpp connector_test.cpp tiers_test.cpp)
