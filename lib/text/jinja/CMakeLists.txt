drywood_sources(builtins.cpp expression_parser.cpp expressions.cpp filters.cpp formatting.cpp
                functions.cpp lexer.cpp lookup.cpp loops.cpp methods.cpp operators.cpp parser.cpp
                predicates.cpp printer.cpp sequence_filters.cpp statement_parser.cpp statements.cpp
                template.cpp text.cpp value.cpp)
