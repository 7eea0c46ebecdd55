drywood_sources(attention.cpp matrix_math.cpp products.cpp recurrence.cpp routing.cpp
                sequence_state.cpp tape.cpp training_pass.cpp)
# Its loops are written for the compiler to vectorise, in every build type. Clang leaves a few scalar.
drywood_source_with_options(row_math.cpp $<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed>
                            -O3 -fopenmp-simd -fno-trapping-math)
