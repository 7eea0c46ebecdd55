drywood_lean_sources(added_tokens.cpp bpe.cpp charsmap.cpp pipeline.cpp rewrite.cpp subwords.cpp
                     table_layout.cpp unicode.cpp word_cache.cpp word_encoder.cpp
                     word_scanner.cpp)
drywood_compact_sources(detokenizer.cpp framing.cpp gguf_text.cpp gguf_vocabulary.cpp
                        split_pattern.cpp stages.cpp stop_filter.cpp table_builder.cpp
                        text_decoder.cpp tokenizer.cpp tokenizer_config.cpp
                        tokenizer_json.cpp)
