drywood_sources(lead.cpp logprob.cpp race.cpp constraint_processor.cpp logit_processors.cpp penalties.cpp
                reasoning_budget.cpp sampler.cpp token_sampler.cpp)
