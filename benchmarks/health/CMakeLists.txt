target_sources(bench_engine PRIVATE checks.cpp heat.cpp)
target_include_directories(bench_engine PRIVATE .. ${PROJECT_SOURCE_DIR}/tests)
