drywood_test(grammar matcher_test.cpp schema_test.cpp text_test.cpp)

add_executable(grammar_walker walker.cpp)
drywood_target_defaults(grammar_walker)
target_link_libraries(grammar_walker PRIVATE drywood_test_support)

# These use the command's tests' virtual environment, which has jsonschema.
if(DRYWOOD_BUILD_TOOLS AND DRYWOOD_BUILD_EXAMPLES)
  foreach(name properties data_sets)
    add_test(NAME grammar_${name} COMMAND ${DRYWOOD_TEST_VENV}/bin/python -B -m unittest test_${name}
             WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
    set_tests_properties(grammar_${name} PROPERTIES FIXTURES_REQUIRED client_venv
                         SKIP_REGULAR_EXPRESSION "\nOK \\(skipped=")
    set_property(TEST grammar_${name} PROPERTY ENVIRONMENT
                 DRYWOOD=$<TARGET_FILE:drywood_cli> GRAMMAR_WALKER=$<TARGET_FILE:grammar_walker>)
  endforeach()
endif()
