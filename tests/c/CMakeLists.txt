drywood_test(c api_test.cpp misuse_test.cpp ../support/allocator.cpp)
target_link_libraries(test_c PRIVATE drywood::c)

if(NOT drywood_builds_shared OR NOT CMAKE_SYSTEM_NAME STREQUAL Linux OR CMAKE_CROSSCOMPILING)
  return()
endif()
# The C++ compiler takes C too, so the project need not enable a second language.
add_test(NAME c_abi COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_abi.sh ${CMAKE_CXX_COMPILER}
                            $<TARGET_FILE:drywood_shared>)
