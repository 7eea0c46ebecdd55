drywood_compact_sources(decoder.cpp dw_model.cpp family.cpp folder_loader.cpp forward_pass.cpp
  generation_config.cpp gguf_config.cpp gguf_model.cpp kv_cache.cpp kv_layout.cpp model.cpp
  model_config.cpp rope.cpp runner.cpp sequence_snapshot.cpp weights.cpp)
drywood_compact_sources(families/common.cpp families/gemma3.cpp families/gpt2.cpp
  families/granite.cpp families/llama.cpp families/mistral.cpp families/phi3.cpp families/qwen.cpp
  families/smollm3.cpp)
drywood_source_with_options(backend_check.cpp)
