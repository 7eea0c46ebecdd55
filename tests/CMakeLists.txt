find_package(Catch2 REQUIRED)
set(DRYWOOD_TEST_FILTER "" CACHE STRING "Which Catch2 tests run, such as ~[large]")

add_library(drywood_test_support STATIC support/files.cpp support/tiny_embedders.cpp
                                        support/tiny_model.cpp
                                        support/tiny_newer_families.cpp support/tiny_variants.cpp)
drywood_target_defaults(drywood_test_support)
target_include_directories(drywood_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}
                           ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(drywood_test_support PUBLIC drywood drywood_internals)
set_target_properties(drywood_test_support PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

add_executable(make_tiny_model support/make_tiny_model.cpp)
drywood_target_defaults(make_tiny_model)
target_link_libraries(make_tiny_model PRIVATE drywood_test_support)

# One program for the current folder. It runs in tests/, so data has paths such as "text/golden".
function(drywood_test name)
  add_executable(test_${name} ${ARGN})
  drywood_target_defaults(test_${name})
  target_link_libraries(test_${name} PRIVATE drywood_test_support Catch2::Catch2WithMain)
  set_target_properties(test_${name} PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
  # Optimising Catch2's macros takes far longer than the tests save by it.
  drywood_compile_options(test_${name} -O0)
  add_test(NAME ${name} COMMAND test_${name} ${DRYWOOD_TEST_FILTER}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
endfunction()

foreach(folder base request reply codec format kv sampling jinja kernels text scheduler health store backend
               model adapter quantize tune gguf engine embedder router tools host
               ${drywood_components})
  add_subdirectory(${folder})
endforeach()
add_subdirectory(fuzz)
if(DRYWOOD_BUILD_TOOLS AND DRYWOOD_BUILD_EXAMPLES)
  add_subdirectory(cli)
  if(NOT WIN32 AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")  # Python cannot load such a library.
    add_subdirectory(python)
    set(drywood_tests_python ON)
  endif()
  add_subdirectory(compat)
  foreach(script c installed subproject)
    add_test(NAME package_${script}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/${script}.sh ${PROJECT_BINARY_DIR})
  endforeach()
endif()
add_subdirectory(docs)
add_subdirectory(grammar)
find_program(DRYWOOD_TEST_CLANG clang)
if(DRYWOOD_TEST_CLANG AND EXISTS /etc/debian_version AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  add_test(NAME msvc_options
           COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/check_msvc_options.py ${DRYWOOD_TEST_CLANG})
endif()
add_test(NAME dialect COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_dialect.sh)
add_test(NAME layers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_layers.sh)
