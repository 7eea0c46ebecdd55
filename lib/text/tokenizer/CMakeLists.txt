drywood_sources(added_tokens.cpp bpe.cpp detokenizer.cpp gguf_text.cpp gguf_vocabulary.cpp nfc.cpp
                pipeline.cpp rewrite.cpp split_pattern.cpp stop_filter.cpp table_builder.cpp
                table_layout.cpp text_decoder.cpp tokenizer.cpp tokenizer_config.cpp
                tokenizer_json.cpp tokenizer_json_stages.cpp unicode.cpp)
