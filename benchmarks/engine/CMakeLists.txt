add_executable(bench_engine latency.cpp load.cpp throughput.cpp)
drywood_target_defaults(bench_engine)
target_link_libraries(bench_engine PRIVATE drywood benchmark::benchmark)
