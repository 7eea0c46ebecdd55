drywood_sources(block_rounding.cpp calibration.cpp calibration_text.cpp checkpoint_folder.cpp
                conditioning.cpp curvature.cpp divergence.cpp draft.cpp feedback_rounding.cpp
                float_model.cpp grid.cpp import_plan.cpp layer_fitter.cpp layer_steps.cpp
                matrix_fitter.cpp pruning.cpp quantizer.cpp rounding.cpp row_order.cpp
                sampled_text.cpp sensitivity.cpp tuning.cpp widths.cpp)
