drywood_sources(lookup_drafter.cpp model_drafter.cpp)
