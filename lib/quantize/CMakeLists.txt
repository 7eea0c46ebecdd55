drywood_compact_sources(source_checks.cpp)
drywood_sources(builtin_more_prose.cpp builtin_prose.cpp builtin_tasks.cpp calibration.cpp
                calibration_text.cpp checkpoint_folder.cpp conditioning.cpp distillation.cpp
                divergence.cpp feedback_rounding.cpp float_matrix.cpp float_model.cpp hessian.cpp
                import_plan.cpp layer_fitter.cpp layer_runner.cpp model_builder.cpp pruning.cpp
                quantizer.cpp round_model.cpp rounding.cpp sensitivity.cpp tuning.cpp widths.cpp
                work_file.cpp gguf_rounding.cpp code_descent.cpp expert_fitter.cpp matrix_fitter.cpp
                outer_products.cpp builtin_requests.cpp draft_fitter.cpp own_replies.cpp)
drywood_source_with_options(encoder_quantizer.cpp)
drywood_source_with_options(encoder_texts.cpp)
