drywood_sources(cpu.cpp exact_math.cpp file.cpp hash.cpp memory.cpp task_queue.cpp thread_pool.cpp)
# The one file that holds fmt's code, so that hosts need not link fmt.
drywood_source_with_options(error.cpp -DFMT_HEADER_ONLY $<$<CONFIG:Release>:-Os>)
drywood_source_with_options(version.cpp -DDRYWOOD_VERSION="${PROJECT_VERSION}")
