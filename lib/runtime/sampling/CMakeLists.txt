drywood_lean_sources(constraint_processor.cpp lead.cpp logprob.cpp penalties.cpp race.cpp
                     token_sampler.cpp)
drywood_compact_sources(logit_processors.cpp reasoning_budget.cpp sampler.cpp)
