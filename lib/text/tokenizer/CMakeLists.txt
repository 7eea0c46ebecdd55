drywood_sources(added_tokens.cpp bpe.cpp detokenizer.cpp pipeline.cpp rewrite.cpp split_pattern.cpp
                stop_filter.cpp table_builder.cpp table_layout.cpp text_decoder.cpp tokenizer.cpp
                tokenizer_json.cpp unicode.cpp)
drywood_compact_sources(gguf_text.cpp gguf_vocabulary.cpp tokenizer_config.cpp)
