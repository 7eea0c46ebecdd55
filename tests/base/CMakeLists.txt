drywood_test(base base_test.cpp cores_test.cpp fused_test.cpp output_test.cpp)
