cmake_minimum_required(VERSION 3.22)
project(drywood VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Runs language models on CPUs with INT4 weights")

option(DRYWOOD_BUILD_TOOLS "Build the drywood command and the examples" ${PROJECT_IS_TOP_LEVEL})
option(DRYWOOD_BUILD_TESTS "Build the tests" OFF)
option(DRYWOOD_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(DRYWOOD_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

include(cmake/targets.cmake)
add_subdirectory(lib)
include(cmake/install.cmake)

if(DRYWOOD_BUILD_TOOLS)
  add_subdirectory(examples)
endif()
if(DRYWOOD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(DRYWOOD_BUILD_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
