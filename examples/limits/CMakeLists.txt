find_package(Threads REQUIRED)

add_library(drywood_limits STATIC limits.cpp loops.cpp)
drywood_target_defaults(drywood_limits)
target_include_directories(drywood_limits INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/..)
# The limits are the machine's, whatever the type of the build.
target_compile_options(drywood_limits PRIVATE -O3)
target_link_libraries(drywood_limits PRIVATE Threads::Threads)
