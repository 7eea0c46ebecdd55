drywood_test(quantize calibration_test.cpp calibration_text_test.cpp feedback_test.cpp
             quantizer_test.cpp work_file_test.cpp)
