drywood_sources(decoder.cpp description.cpp dw_model.cpp family.cpp folder_loader.cpp kv_cache.cpp
                llama.cpp model.cpp rope.cpp runner.cpp weights.cpp)
