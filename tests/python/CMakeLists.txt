# The package as it is installed, but made of links, so that nothing is built twice. With
# PYTHONPATH=build/python, it also serves for work on the package.
set(package ${PROJECT_BINARY_DIR}/python/drywood)
file(MAKE_DIRECTORY ${package}/native)
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lib/python/drywood/*.py)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
foreach(name drywood libdrywood_shared${CMAKE_SHARED_LIBRARY_SUFFIX})
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/${name} ${package}/native/${name} SYMBOLIC)
endforeach()

foreach(name api concurrency sources)
  add_test(NAME python_${name}
           COMMAND ${DRYWOOD_TEST_VENV}/bin/python -X pycache_prefix=${DRYWOOD_TEST_VENV}/cache
                   -m unittest test_${name}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_property(TEST python_${name} PROPERTY FIXTURES_REQUIRED client_venv)
  set_property(TEST python_${name} PROPERTY ENVIRONMENT
               PYTHONPATH=${PROJECT_BINARY_DIR}/python:${PROJECT_SOURCE_DIR}/tests/cli
               DRYWOOD=$<TARGET_FILE:drywood_cli> MAKE_TINY_MODEL=$<TARGET_FILE:make_tiny_model>
               MAKE_TINY_GGUF=$<TARGET_FILE:make_tiny_gguf>)
endforeach()
