find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
find_package(Threads REQUIRED)

add_executable(redis_driver driver.cpp)
drywood_target_defaults(redis_driver)
drywood_compile_options(redis_driver -O0)
target_link_libraries(redis_driver PRIVATE drywood::redis Threads::Threads)

foreach(name server faults failover cluster)
  add_test(NAME redis_${name} COMMAND Python3::Interpreter -B -m unittest test_${name}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_property(TEST redis_${name} PROPERTY ENVIRONMENT REDIS_DRIVER=$<TARGET_FILE:redis_driver>)
endforeach()
