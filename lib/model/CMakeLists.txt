drywood_sources(decoder.cpp description.cpp dw_model.cpp family.cpp folder_loader.cpp kv_cache.cpp
                kv_layout.cpp model.cpp rope.cpp runner.cpp sequence_snapshot.cpp weights.cpp)
drywood_sources(features.cpp families/common.cpp families/gemma3.cpp families/gpt2.cpp
                families/llama.cpp families/mistral.cpp families/phi3.cpp families/qwen.cpp
                families/smollm3.cpp)
drywood_sources(checkpoint.cpp generation_config.cpp gguf_description.cpp gguf_model.cpp)
drywood_source_with_options(backend_check.cpp)
