drywood_sources(fields.cpp)
