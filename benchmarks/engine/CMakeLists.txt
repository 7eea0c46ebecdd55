add_executable(bench_engine adapters.cpp constraints.cpp latency.cpp load.cpp speculation.cpp
                            throughput.cpp)
drywood_target_defaults(bench_engine)
target_compile_definitions(bench_engine PRIVATE
                           DRYWOOD_DEFAULT_PROMPTS="${CMAKE_CURRENT_SOURCE_DIR}/prompts.txt")
target_link_libraries(bench_engine PRIVATE drywood benchmark::benchmark)

add_executable(bench_overheads load.cpp overheads.cpp)
drywood_target_defaults(bench_overheads)
target_link_libraries(bench_overheads PRIVATE drywood drywood_internals benchmark::benchmark)
