# Each folder holds programs and files as a release offered them. freeze.sh makes one, and nothing in
# it changes afterwards, except an expected result that is found to be wrong.
file(GLOB releases RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS [0-9]*)
foreach(release IN LISTS releases)
  file(GLOB sources ${release}/*.cpp)
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    add_executable(compat_${release}_${name} ${source})
    drywood_target_defaults(compat_${release}_${name})
    target_compile_options(compat_${release}_${name} PRIVATE -O0 -fno-exceptions)
    target_link_libraries(compat_${release}_${name} PRIVATE drywood::drywood)
    set_target_properties(compat_${release}_${name} PROPERTIES OUTPUT_NAME ${name}
                          RUNTIME_OUTPUT_DIRECTORY ${release})
  endforeach()
  add_test(NAME compat_${release} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${release}
                                  ${CMAKE_CURRENT_BINARY_DIR}/${release} $<TARGET_FILE:drywood_cli>)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${release}/calls.py AND drywood_tests_python)
    add_test(NAME compat_${release}_bindings
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_bindings.sh ${release} ${PROJECT_BINARY_DIR}
                     ${DRYWOOD_TEST_VENV}/bin/python)
    set_property(TEST compat_${release}_bindings PROPERTY FIXTURES_REQUIRED client_venv)
  endif()
endforeach()
