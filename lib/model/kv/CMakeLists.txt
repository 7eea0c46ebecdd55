drywood_compact_sources(memory_image.cpp missing_pages.cpp page_groups.cpp page_pool.cpp
  prefix_index.cpp recurrent_memory.cpp scratch_memory.cpp sequence_checks.cpp sequence_memory.cpp
  state_layout.cpp)
