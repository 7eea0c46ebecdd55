find_package(benchmark REQUIRED)

add_subdirectory(engine)
add_subdirectory(kernels)
add_subdirectory(model)
