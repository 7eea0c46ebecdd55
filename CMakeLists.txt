cmake_minimum_required(VERSION 3.22)
project(drywood VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Runs language models on CPUs with INT4 weights")

option(DRYWOOD_BUILD_TOOLS "Build the drywood command" ${PROJECT_IS_TOP_LEVEL})
option(DRYWOOD_WITH_REDIS "Build drywood::redis, which needs hiredis and OpenSSL" OFF)
option(DRYWOOD_WITH_SEAL "Build drywood::seal, which needs OpenSSL" OFF)
option(DRYWOOD_WITH_HTTP "Build drywood::http, which needs libcurl" OFF)
option(DRYWOOD_BUILD_EXAMPLES "Build the example hosts" ${PROJECT_IS_TOP_LEVEL})
option(DRYWOOD_BUILD_TESTS "Build the tests" OFF)
option(DRYWOOD_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(DRYWOOD_WERROR "Treat warnings as errors" OFF)
option(DRYWOOD_INSTALL "Add rules to install drywood" ${PROJECT_IS_TOP_LEVEL})

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang|IntelLLVM"
   OR CMAKE_CXX_COMPILER_FRONTEND_VARIANT STREQUAL "MSVC")
  message(FATAL_ERROR "drywood's kernels use GCC's vector extensions and options. Build it with "
                      "g++ or clang++ (on Windows also MinGW), not with cl or clang-cl")
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

# The command uses every component.
set(drywood_components)
foreach(component redis seal http)
  string(TOUPPER ${component} name)
  if(DRYWOOD_WITH_${name} OR DRYWOOD_BUILD_TOOLS)
    list(APPEND drywood_components ${component})
  endif()
endforeach()

include(cmake/targets.cmake)
add_subdirectory(lib)

if(DRYWOOD_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(DRYWOOD_INSTALL)
  include(cmake/install.cmake)
endif()
if(DRYWOOD_INSTALL AND PROJECT_IS_TOP_LEVEL)
  include(cmake/pack.cmake)
endif()
if(DRYWOOD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(DRYWOOD_BUILD_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
