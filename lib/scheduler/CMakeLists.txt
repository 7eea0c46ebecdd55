drywood_sources(chunks.cpp cost_model.cpp job.cpp outcome.cpp roster.cpp scheduler.cpp speculator.cpp
                supply.cpp)
