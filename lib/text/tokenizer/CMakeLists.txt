drywood_lean_sources(added_tokens.cpp bpe.cpp charsmap.cpp pipeline.cpp rewrite.cpp
                     split_pattern.cpp subwords.cpp tokenizer.cpp unicode.cpp)
drywood_compact_sources(detokenizer.cpp framing.cpp gguf_text.cpp gguf_vocabulary.cpp stages.cpp
                        stop_filter.cpp table_builder.cpp table_layout.cpp text_decoder.cpp
                        tokenizer_config.cpp tokenizer_json.cpp)
