drywood_lean_sources(cpu.cpp exact_math.cpp hash.cpp memory.cpp thread_pool.cpp)
drywood_compact_sources(file.cpp task_queue.cpp)
# The one file that holds fmt's code, so that hosts need not link fmt. No message has a long
# double or a locale's digits.
drywood_source_with_options(error.cpp -DFMT_HEADER_ONLY -DFMT_USE_LONG_DOUBLE=0
                            -DFMT_STATIC_THOUSANDS_SEPARATOR=44 $<$<CONFIG:Release>:-Os>)
drywood_source_with_options(version.cpp -DDRYWOOD_VERSION="${PROJECT_VERSION}")
