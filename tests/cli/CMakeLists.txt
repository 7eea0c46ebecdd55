find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
foreach(script IN LISTS scripts)
  string(REGEX REPLACE "^test_(.*)\\.py$" "\\1" name ${script})
  add_test(NAME cli_${name} COMMAND Python3::Interpreter -B -m unittest test_${name}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_property(TEST cli_${name} PROPERTY ENVIRONMENT
               DRYWOOD=$<TARGET_FILE:drywood_cli> DRYWOOD_HELLO=$<TARGET_FILE:hello>
               PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/redis
               MAKE_TINY_MODEL=$<TARGET_FILE:make_tiny_model>
               MAKE_TINY_GGUF=$<TARGET_FILE:make_tiny_gguf>)
endforeach()

if(WIN32)
  add_executable(through_pipe through_pipe.cpp)
endif()

add_subdirectory(serve)
