drywood_test(model backend_check_test.cpp exactness_test.cpp family_test.cpp folder_test.cpp
             layer_spec_test.cpp model_test.cpp recurrent_test.cpp runner_test.cpp settings_test.cpp
             sparse_test.cpp version_2_test.cpp window_test.cpp)
