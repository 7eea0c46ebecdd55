drywood_sources(attention.cpp checkpoint.cpp network.cpp optimizer.cpp products.cpp student.cpp
                tuner.cpp)
# Its loops are written for the compiler to vectorise, in every build type.
drywood_source_with_options(row_math.cpp -O3 -fopenmp-simd -fno-trapping-math)
