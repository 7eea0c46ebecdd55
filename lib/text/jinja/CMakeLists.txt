drywood_compact_sources(builtins.cpp filters.cpp formatting.cpp interpreter.cpp lexer.cpp
  methods.cpp operators.cpp parser.cpp template.cpp text.cpp value.cpp)
