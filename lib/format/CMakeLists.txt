drywood_sources(dw_file.cpp json.cpp json_parser.cpp mishap.cpp safetensors.cpp)
