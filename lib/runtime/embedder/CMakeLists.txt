drywood_compact_sources(embedder.cpp encoder_pool.cpp)
