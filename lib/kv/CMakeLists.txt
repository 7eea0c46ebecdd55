drywood_sources(page_pool.cpp page_sequence.cpp prefix_index.cpp)
