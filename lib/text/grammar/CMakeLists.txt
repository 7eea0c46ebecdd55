drywood_sources(char_set.cpp dfa.cpp earley.cpp gbnf.cpp regex_compiler.cpp regex_parser.cpp)
drywood_sources(decimal.cpp formats.cpp json_program.cpp number_rule.cpp schema_document.cpp
                schema_reader.cpp solver.cpp unevaluated.cpp)
drywood_sources(compiler.cpp constraint.cpp draft_tokens.cpp json_masker.cpp json_parser.cpp
                prediction.cpp token_matcher.cpp token_trie.cpp validator.cpp vocabulary.cpp)
# It is compiled alone so that the engine can be linked without the others.
drywood_source_with_options(constraint_impl.cpp)
