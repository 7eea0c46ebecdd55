cmake_minimum_required(VERSION 3.22)
project(hello LANGUAGES CXX)

if(NOT TARGET drywood::drywood)
  find_package(drywood REQUIRED)
endif()
add_executable(hello hello.cpp)
target_link_libraries(hello PRIVATE drywood::drywood)
