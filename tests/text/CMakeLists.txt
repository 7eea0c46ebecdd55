drywood_test(text config_test.cpp encoder_test.cpp golden_test.cpp shortcut_test.cpp
             stop_filter_test.cpp tokenizer_test.cpp)
