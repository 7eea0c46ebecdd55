drywood_tool_library(limits.cpp loops.cpp)
# The limits are the machine's, whatever the type of the build.
target_compile_options(drywood_limits PRIVATE -O3)
