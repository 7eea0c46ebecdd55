drywood_test(fuzz replay_test.cpp targets.cpp)
target_link_libraries(test_fuzz PRIVATE drywood_tiny_gguf)

if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  add_executable(fuzzer fuzzer.cpp targets.cpp)
  drywood_target_defaults(fuzzer)
  target_link_libraries(fuzzer PRIVATE drywood_tiny_gguf)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
