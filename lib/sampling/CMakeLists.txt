drywood_sources(lead.cpp logprob.cpp race.cpp sampler.cpp)
