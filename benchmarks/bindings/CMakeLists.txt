add_executable(bench_stream stream.cpp)
drywood_target_defaults(bench_stream)
target_link_libraries(bench_stream PRIVATE drywood drywood::shared)
