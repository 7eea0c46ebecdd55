drywood_sources(constraint_drafter.cpp lookup_drafter.cpp model_drafter.cpp)
