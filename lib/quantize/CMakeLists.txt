drywood_sources(quantizer.cpp rounding.cpp)
