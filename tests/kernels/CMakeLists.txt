# The kernels' results are tested through the CPU backend, in tests/backend.
if(CMAKE_SYSTEM_NAME STREQUAL Linux AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  add_test(NAME kernel_symbols COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.sh
                                       $<TARGET_FILE:drywood> ${CMAKE_SYSTEM_PROCESSOR})
endif()

add_executable(probe probe.cpp)
drywood_target_defaults(probe)
drywood_compile_options(probe -O0)
target_link_libraries(probe PRIVATE drywood)
