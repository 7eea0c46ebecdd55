drywood_sources(backend.cpp cpu_backend.cpp reference_attention.cpp reference_backend.cpp)
# Our Eigen gets its own namespace. Otherwise the linker would merge it with a host's Eigen, whose
# alignment differs if it was built for another CPU, and the two would corrupt the heap.
drywood_source_with_options(float_ops.cpp -DEigen=drywood_eigen -DEIGEN_DONT_PARALLELIZE
                            -DEIGEN_STACK_ALLOCATION_LIMIT=16384 -DNDEBUG)
