drywood_sources(dw_file.cpp gguf.cpp gguf_files.cpp gguf_types.cpp json.cpp json_parser.cpp
                mishap.cpp safetensors.cpp)
