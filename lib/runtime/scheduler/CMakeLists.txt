drywood_compact_sources(chunks.cpp cost_model.cpp job.cpp run_queue.cpp scheduler.cpp speculator.cpp)
