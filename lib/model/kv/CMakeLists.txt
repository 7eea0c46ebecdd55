drywood_sources(page_groups.cpp page_pool.cpp page_sequence.cpp prefix_cache.cpp prefix_index.cpp)
