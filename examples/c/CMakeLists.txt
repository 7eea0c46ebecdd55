cmake_minimum_required(VERSION 3.22)
project(order LANGUAGES C)

set(DRYWOOD_COMPONENT c CACHE STRING "c for static linking, or shared")
if(NOT TARGET drywood::${DRYWOOD_COMPONENT})
  find_package(drywood REQUIRED COMPONENTS ${DRYWOOD_COMPONENT})
endif()
add_executable(order order.c)
target_link_libraries(order PRIVATE drywood::${DRYWOOD_COMPONENT})
