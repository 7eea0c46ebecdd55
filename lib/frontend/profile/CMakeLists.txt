drywood_tool_library(chart.cpp diagnosis.cpp html.cpp load.cpp meter.cpp page.cpp page_load.cpp
                     page_steps.cpp profile.cpp record.cpp step_model.cpp sweep.cpp)
target_link_libraries(drywood_profile PUBLIC drywood_limits)
