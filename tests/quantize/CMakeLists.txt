drywood_test(quantize calibration_test.cpp calibration_text_test.cpp feedback_test.cpp
             quantizer_test.cpp)
find_package(Eigen3 REQUIRED NO_MODULE)
target_link_libraries(test_quantize PRIVATE Eigen3::Eigen)
