drywood_sources(dw_file.cpp file_diagnostics.cpp gguf.cpp gguf_types.cpp json.cpp json_parser.cpp
                safetensors.cpp)
