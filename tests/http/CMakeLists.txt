find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

add_executable(http_driver driver.cpp)
drywood_target_defaults(http_driver)
drywood_compile_options(http_driver -O0)
target_link_libraries(http_driver PRIVATE drywood::http drywood_internals)

foreach(name openai connection resume llama_server)
  add_test(NAME http_${name} COMMAND Python3::Interpreter -B -m unittest -v test_${name}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_property(TEST http_${name} PROPERTY ENVIRONMENT HTTP_DRIVER=$<TARGET_FILE:http_driver>
               MAKE_TINY_GGUF=$<TARGET_FILE:make_tiny_gguf>)
endforeach()
set_property(TEST http_llama_server PROPERTY SKIP_REGULAR_EXPRESSION "OK \\(skipped")

drywood_test(protocols protocols_test.cpp)
target_link_libraries(test_protocols PRIVATE drywood::http)
