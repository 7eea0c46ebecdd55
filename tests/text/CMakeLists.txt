drywood_test(text golden_test.cpp stop_filter_test.cpp tokenizer_test.cpp)
