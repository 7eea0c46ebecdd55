drywood_test(gguf container_test.cpp vocabulary_test.cpp)
