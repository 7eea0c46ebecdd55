drywood_sources(added_tokens.cpp bpe.cpp nfc.cpp pipeline.cpp rewrite.cpp split_pattern.cpp
                stop_filter.cpp detokenizer.cpp table_builder.cpp table_layout.cpp text_decoder.cpp tokenizer.cpp
                tokenizer_json.cpp tokenizer_json_stages.cpp unicode.cpp)
drywood_sources(chat_source.cpp chat_template.cpp gguf_text.cpp gguf_vocabulary.cpp
                tokenizer_config.cpp)
