drywood_test(embedder embedder_test.cpp folder_test.cpp)
