drywood_sources(gguf_types.cpp json.cpp json_parser.cpp)
drywood_compact_sources(dw_file.cpp file_diagnostics.cpp gguf.cpp safetensors.cpp)
