find_package(benchmark REQUIRED)

foreach(folder engine health kernels model router)
  add_subdirectory(${folder})
endforeach()
