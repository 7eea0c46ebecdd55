drywood_sources(gguf_types.cpp)
drywood_compact_sources(dw_file.cpp file_diagnostics.cpp gguf.cpp json.cpp json_parser.cpp
                        safetensors.cpp)
