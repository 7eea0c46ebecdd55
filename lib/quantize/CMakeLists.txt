drywood_sources(block_rounding.cpp import_plan.cpp quantizer.cpp rounding.cpp)
