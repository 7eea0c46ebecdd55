set(drywood_find_mode REQUIRED)
include(../cmake/link-dependencies.cmake)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(xsimd REQUIRED)
find_path(DRYWOOD_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

add_library(drywood STATIC)
add_library(drywood::drywood ALIAS drywood)
drywood_archive_defaults(drywood)
set_target_properties(drywood PROPERTIES UNITY_BUILD_MODE GROUP)
target_include_directories(drywood PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

# What it takes to include the headers of lib/; the tests and benchmarks use it too.
add_library(drywood_internals INTERFACE)
# A header is named by its folder alone, as in "base/error.hpp", whichever group holds that folder.
target_include_directories(drywood_internals INTERFACE . foundation compute text model runtime net
                                                       frontend)
get_target_property(fmt_includes fmt::fmt INTERFACE_INCLUDE_DIRECTORIES)
target_include_directories(drywood_internals SYSTEM INTERFACE ${fmt_includes})
# Otherwise the linker would merge our copies with a host's, of another version or configuration.
target_compile_definitions(drywood_internals INTERFACE fmt=drywood_fmt nlohmann=drywood_nlohmann)

# These are used as headers only, so the installed package does not ask for them.
# Debian's xsimd target asks for a library that does not exist, so only its path is taken.
target_include_directories(drywood SYSTEM PRIVATE ${DRYWOOD_XXHASH_INCLUDE_DIR}
                           $<TARGET_PROPERTY:xsimd,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(drywood PRIVATE Threads::Threads PkgConfig::drywood_text
  "$<BUILD_INTERFACE:drywood_internals;Eigen3::Eigen;nlohmann_json::nlohmann_json>")

# The files of a unity build cannot have options of their own, so each level of optimisation below
# the release's has a target of its own.
foreach(level compact lean)
  add_library(drywood_${level} OBJECT)
  drywood_archive_defaults(drywood_${level})
  set_target_properties(drywood_${level} PROPERTIES UNITY_BUILD_MODE GROUP)
  # A folder is one object, so a host that needs one of its functions would otherwise get them all.
  if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    target_compile_options(drywood_${level} PRIVATE -ffunction-sections -fdata-sections)
  endif()
  target_include_directories(drywood_${level} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(drywood_${level} SYSTEM PRIVATE ${DRYWOOD_XXHASH_INCLUDE_DIR}
                             $<TARGET_PROPERTY:xsimd,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(drywood_${level} PRIVATE Threads::Threads PkgConfig::drywood_text
                        drywood_internals nlohmann_json::nlohmann_json)
  target_sources(drywood PRIVATE $<TARGET_OBJECTS:drywood_${level}>)
endforeach()
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  target_link_options(drywood INTERFACE LINKER:--gc-sections)
endif()
drywood_compile_options(drywood_compact $<$<CONFIG:Release>:-Os>)
drywood_compile_options(drywood_lean $<$<CONFIG:Release>:-O2>)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # GCC forgets that a function which is not inlined also takes about 45 bytes of unwind tables.
  target_compile_options(drywood_compact PRIVATE --param=uninlined-function-insns=12)
  # At -O2 alone, GCC leaves any loop of unknown length scalar.
  target_compile_options(drywood_lean PRIVATE -ftree-vectorize)
endif()

foreach(folder foundation/os foundation/base foundation/format
               compute/codec compute/kernels compute/backend
               text/tokenizer text/jinja text/grammar text/chat text/turn text/tools
               model/kv model tune quantize
               runtime/request runtime/reply runtime/sampling runtime/scheduler runtime/speculative
               runtime/health runtime/store runtime/engine runtime/embedder runtime/router)
  add_subdirectory(${folder})
endforeach()
if(http IN_LIST drywood_components OR c IN_LIST drywood_components)
  add_subdirectory(net/protocols)
endif()
foreach(component IN LISTS drywood_components)
  if(component STREQUAL "c")
    add_subdirectory(frontend/c)
  else()
    add_subdirectory(net/${component})
  endif()
endforeach()

# The command and its parts. None of them is in an archive that is installed.
if(DRYWOOD_BUILD_TOOLS OR DRYWOOD_BUILD_BENCHMARKS)
  add_subdirectory(frontend/limits)
endif()
if(DRYWOOD_BUILD_TOOLS)
  find_package(OpenSSL REQUIRED COMPONENTS Crypto)
  foreach(folder net/hub net/server frontend/profile frontend/cli)
    add_subdirectory(${folder})
  endforeach()
endif()
