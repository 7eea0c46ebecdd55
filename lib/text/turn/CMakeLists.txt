drywood_compact_sources(turn_matcher.cpp turn_reader.cpp turn_scanner.cpp)
