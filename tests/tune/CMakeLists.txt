drywood_test(tune gradient_test.cpp matrix_math_test.cpp)
