drywood_test(tools engine_test.cpp property_test.cpp router_test.cpp syntax_test.cpp template_test.cpp)
