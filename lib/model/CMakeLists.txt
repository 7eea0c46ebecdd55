drywood_compact_sources(config_checks.cpp decoder.cpp dw_model.cpp family.cpp folder_loader.cpp
  forward_pass.cpp generation_config.cpp gguf_config.cpp gguf_model.cpp kv_cache.cpp kv_layout.cpp
  model.cpp model_config.cpp pooling_spec.cpp recurrent_mixer.cpp rope.cpp runner.cpp sequence_snapshot.cpp
  weights.cpp)
drywood_compact_sources(families/bert.cpp families/common.cpp families/gemma3.cpp families/gemma4.cpp
  families/gpt2.cpp families/gpt_oss.cpp families/granite.cpp families/lfm2.cpp families/llama.cpp
  families/mistral.cpp families/phi3.cpp families/qwen.cpp families/qwen3_5.cpp
  families/smollm3.cpp)
drywood_compact_sources(gguf_architectures.cpp gguf_places.cpp stored_rows.cpp)
drywood_compact_sources(adapter.cpp adapting_backend.cpp draft_head.cpp)
drywood_lean_sources(elementwise_ops.cpp expert_router.cpp gguf_matrix.cpp)
# Each alone, so that it is linked only into hosts that use it.
drywood_source_with_options(adapter_loader.cpp)
drywood_source_with_options(peft_folder.cpp)
drywood_source_with_options(backend_check.cpp)
drywood_source_with_options(encoder.cpp)
