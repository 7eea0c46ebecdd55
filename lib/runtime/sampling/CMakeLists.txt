drywood_sources(lead.cpp logprob.cpp race.cpp logit_processors.cpp sampler.cpp token_sampler.cpp)
