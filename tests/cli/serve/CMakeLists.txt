set(DRYWOOD_TEST_VENV ${PROJECT_BINARY_DIR}/client-venv
    CACHE PATH "Where the tests install the API clients")
add_test(NAME serve_venv COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/make_venv.sh ${Python3_EXECUTABLE}
                                 ${DRYWOOD_TEST_VENV})
set_property(TEST serve_venv PROPERTY FIXTURES_SETUP client_venv)

set(helpers tests/cli tests/redis benchmarks/store)
list(TRANSFORM helpers PREPEND ${PROJECT_SOURCE_DIR}/)
list(JOIN helpers : helpers)

foreach(name openai clients embeddings apis requests defaults limits shares model_files resume
             gateway faults packet_loss nginx soak adapters page)
  set(python ${Python3_EXECUTABLE} -B)
  if(name MATCHES "openai|clients|embeddings")
    set(python ${DRYWOOD_TEST_VENV}/bin/python -X pycache_prefix=${DRYWOOD_TEST_VENV}/cache)
  endif()
  add_test(NAME serve_${name} COMMAND ${python} -m unittest test_${name}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(serve_${name} PROPERTIES SKIP_REGULAR_EXPRESSION "\nOK \\(skipped=")
  set_property(TEST serve_${name} PROPERTY ENVIRONMENT
               PYTHONPATH=${helpers}
               DRYWOOD=$<TARGET_FILE:drywood_cli> DRYWOOD_TOOL_AGENT=$<TARGET_FILE:tool_agent>
               MAKE_TINY_MODEL=$<TARGET_FILE:make_tiny_model>
               no_proxy=127.0.0.1)
endforeach()
set_property(TEST serve_openai serve_clients serve_embeddings
             PROPERTY FIXTURES_REQUIRED client_venv)
