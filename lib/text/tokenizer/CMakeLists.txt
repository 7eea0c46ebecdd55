drywood_sources(added_tokens.cpp bpe.cpp detokenizer.cpp gguf_text.cpp gguf_vocabulary.cpp
                pipeline.cpp rewrite.cpp split_pattern.cpp stop_filter.cpp table_builder.cpp
                table_layout.cpp text_decoder.cpp tokenizer.cpp tokenizer_config.cpp
                tokenizer_json.cpp unicode.cpp)
