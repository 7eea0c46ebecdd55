# A host that takes drywood through FetchContent, and checks that nothing else comes with it.
cmake_minimum_required(VERSION 3.22)
project(host LANGUAGES CXX)
include(FetchContent)
enable_testing()

set(watched CMAKE_BUILD_TYPE CMAKE_CXX_FLAGS CMAKE_CXX_STANDARD CMAKE_CXX_EXTENSIONS
    CMAKE_CXX_COMPILER_LAUNCHER CMAKE_UNITY_BUILD CMAKE_MODULE_PATH CMAKE_INSTALL_LIBDIR
    CMAKE_POSITION_INDEPENDENT_CODE BUILD_SHARED_LIBS BUILD_TESTING CPACK_GENERATOR)
foreach(name IN LISTS watched)
  set(before_${name} "${${name}}")
endforeach()

FetchContent_Declare(drywood GIT_REPOSITORY ${url} GIT_TAG ${commit})
FetchContent_MakeAvailable(drywood)

foreach(name IN LISTS watched)
  if(NOT "${${name}}" STREQUAL "${before_${name}}")
    message(FATAL_ERROR "drywood changed ${name}")
  endif()
endforeach()
get_directory_property(folders DIRECTORY ${drywood_SOURCE_DIR} SUBDIRECTORIES)
if(NOT folders STREQUAL "${drywood_SOURCE_DIR}/lib")
  message(FATAL_ERROR "drywood builds more than its library: ${folders}")
endif()

add_executable(hello ${drywood_SOURCE_DIR}/examples/hello/hello.cpp)
target_link_libraries(hello PRIVATE drywood::drywood)
