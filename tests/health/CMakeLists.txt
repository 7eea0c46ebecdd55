drywood_test(health audit_test.cpp heat_test.cpp scrub_test.cpp verify_test.cpp)
