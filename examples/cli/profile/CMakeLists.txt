add_library(drywood_profile OBJECT
  chart.cpp html.cpp load.cpp load_summary.cpp meter.cpp page.cpp page_load.cpp page_steps.cpp
  profile.cpp record.cpp step_model.cpp sweep.cpp verdict.cpp)
drywood_target_defaults(drywood_profile)
set_target_properties(drywood_profile PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(drywood_profile PRIVATE ..)
target_compile_options(drywood_profile PRIVATE $<$<CONFIG:Release,RelWithDebInfo>:-O1>)
target_link_libraries(drywood_profile PRIVATE drywood::drywood fmt::fmt
                      nlohmann_json::nlohmann_json drywood_limits)
target_link_libraries(drywood_cli PRIVATE drywood_profile)
