add_executable(bench_kernels kernels_bench.cpp)
drywood_target_defaults(bench_kernels)
target_include_directories(bench_kernels PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(bench_kernels PRIVATE drywood drywood_internals drywood_limits
                      benchmark::benchmark_main)
