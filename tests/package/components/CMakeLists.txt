# A host of each optional component, which ../installed.sh builds against the installed package.
cmake_minimum_required(VERSION 3.22)
project(components LANGUAGES CXX)

find_package(drywood QUIET COMPONENTS no_such)
if(drywood_FOUND)
  message(FATAL_ERROR "a component that does not exist was found")
endif()
find_package(drywood REQUIRED COMPONENTS redis seal http OPTIONAL_COMPONENTS no_such)

# One program each, so that no component gets its libraries from another.
foreach(component redis seal http)
  add_executable(${component} ${component}.cpp)
  target_link_libraries(${component} PRIVATE drywood::${component})
endforeach()
