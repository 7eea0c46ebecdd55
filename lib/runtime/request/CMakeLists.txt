drywood_compact_sources(fields.cpp)
