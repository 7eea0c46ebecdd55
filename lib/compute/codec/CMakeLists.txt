drywood_sources(scalar.cpp weights.cpp)
