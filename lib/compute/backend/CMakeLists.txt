drywood_sources(backend.cpp cpu_attention.cpp cpu_backend.cpp fallback_backend.cpp float_ops.cpp
                reference_backend.cpp self_test.cpp)
# Alone, so that it is linked only into hosts that check a backend.
drywood_source_with_options(comparing_backend.cpp)
