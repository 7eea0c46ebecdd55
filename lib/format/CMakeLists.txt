drywood_sources(json.cpp json_parser.cpp mishap.cpp)
