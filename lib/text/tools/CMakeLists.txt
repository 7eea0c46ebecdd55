drywood_sources(argument_parser.cpp call_matcher.cpp call_parser.cpp tool.cpp)
