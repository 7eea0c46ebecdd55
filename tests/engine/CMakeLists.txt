drywood_test(engine allocation_test.cpp arrival_test.cpp chat_test.cpp constraint_test.cpp
             ending_test.cpp engine_test.cpp logits_test.cpp pause_test.cpp prediction_test.cpp
             recurrent_test.cpp speculation_test.cpp
             threads_test.cpp window_test.cpp ../support/allocator.cpp)
