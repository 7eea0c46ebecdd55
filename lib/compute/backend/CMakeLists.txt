drywood_lean_sources(cpu_attention.cpp cpu_backend.cpp cpu_recurrence.cpp float_ops.cpp low_rank.cpp
                     reference_backend.cpp)
drywood_compact_sources(backend.cpp fallback_backend.cpp plain_operations.cpp self_test.cpp)
# Alone, so that it is linked only into hosts that check a backend.
drywood_source_with_options(comparing_backend.cpp)
