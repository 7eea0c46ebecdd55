find_package(benchmark REQUIRED)

foreach(folder engine health kernels model router store)
  add_subdirectory(${folder})
endforeach()
