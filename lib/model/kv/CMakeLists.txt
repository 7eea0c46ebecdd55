drywood_sources(memory_image.cpp missing_pages.cpp page_groups.cpp page_pool.cpp prefix_index.cpp
                scratch_memory.cpp sequence_memory.cpp)
