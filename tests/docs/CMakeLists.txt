# The manual's C++ must compile. Nothing is linked or run.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
set(blocks ${CMAKE_CURRENT_BINARY_DIR}/blocks.cpp)
add_custom_command(OUTPUT ${blocks} DEPENDS extract.cmake ${pages} VERBATIM
  COMMAND ${CMAKE_COMMAND} "-Dpages=${pages}" -Dlanguage=cpp -Doutput=${blocks}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/extract.cmake)

add_library(drywood_manual OBJECT ${blocks})
drywood_target_defaults(drywood_manual)
target_link_libraries(drywood_manual PRIVATE drywood::drywood)
target_include_directories(drywood_manual PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
# A block may declare a name of given.hpp anew, and leave its result unused.
drywood_compile_options(drywood_manual -O0 -Wno-shadow -Wno-unused-variable
                       -Wno-unused-but-set-variable)
# Keeps the generated file from clang-tidy.
set_target_properties(drywood_manual PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)

# The other samples and the links. They need the command and the Python package.
if(drywood_tests_python)
  add_test(NAME docs COMMAND ${DRYWOOD_TEST_VENV}/bin/python
                             -X pycache_prefix=${DRYWOOD_TEST_VENV}/cache -m unittest test_manual
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set(modules cli cli/serve redis)
  list(TRANSFORM modules PREPEND ${PROJECT_SOURCE_DIR}/tests/)
  list(JOIN modules : modules)
  set_property(TEST docs PROPERTY FIXTURES_REQUIRED client_venv)
  set_property(TEST docs PROPERTY ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python:${modules}
               DRYWOOD=$<TARGET_FILE:drywood_cli> MAKE_TINY_MODEL=$<TARGET_FILE:make_tiny_model>
               MAKE_TINY_GGUF=$<TARGET_FILE:make_tiny_gguf>)
endif()
