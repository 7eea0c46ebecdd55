drywood_sources(logprob.cpp race.cpp sampler.cpp)
