drywood_sources(backend.cpp cpu_attention.cpp cpu_backend.cpp float_ops.cpp reference_attention.cpp
                reference_backend.cpp self_test.cpp)
