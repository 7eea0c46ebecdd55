find_package(benchmark REQUIRED)

foreach(folder engine health kernels model router text)
  add_subdirectory(${folder})
endforeach()
if(drywood_builds_shared)
  add_subdirectory(bindings)
endif()
