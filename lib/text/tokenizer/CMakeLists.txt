drywood_sources(added_tokens.cpp bpe.cpp charsmap.cpp detokenizer.cpp pipeline.cpp rewrite.cpp
                split_pattern.cpp stop_filter.cpp subwords.cpp table_layout.cpp text_decoder.cpp
                tokenizer.cpp unicode.cpp)
drywood_compact_sources(framing.cpp gguf_text.cpp gguf_vocabulary.cpp stages.cpp table_builder.cpp
                        tokenizer_config.cpp tokenizer_json.cpp)
