# Settings that all of the project's own targets share.
include(${CMAKE_CURRENT_LIST_DIR}/options.cmake)

if(PROJECT_IS_TOP_LEVEL AND NOT MSVC AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  find_program(DRYWOOD_CCACHE ccache)
  if(DRYWOOD_CCACHE)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${DRYWOOD_CCACHE})
  endif()
endif()

function(drywood_target_defaults target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  if(WIN32)
    # The headers of libcurl, OpenSSL and cpp-httplib bring in windows.h.
    target_compile_definitions(${target} PRIVATE NOMINMAX WIN32_LEAN_AND_MEAN NOGDI)
  endif()
  if(MSVC)
    drywood_msvc_defaults(${target})
    return()
  endif()
  # Exact results need every rounding to happen where the source says, whatever flags a host adds.
  target_compile_options(${target} PRIVATE -fno-fast-math -ffp-contract=off -fno-math-errno
                         -Wall -Wextra -Wpedantic -Wshadow $<$<BOOL:${DRYWOOD_WERROR}>:-Werror>)
  # What cl lacks. tests/check_dialect.sh finds the extensions that clang has no warning for.
  if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
    target_compile_options(${target} PRIVATE -Wgnu -Wvla -Wc99-designator -Woverlength-strings)
  endif()
  if(MINGW)
    # Templates need more sections than the plain format counts. GCC does not align the stack for
    # 32-byte vectors there, yet moves them as if it did (its bug 54412).
    target_compile_options(${target} PRIVATE -Wa,-mbig-obj
                           $<$<CXX_COMPILER_ID:GNU>:-Wa,-muse-unaligned-vector-move>)
  endif()
  # GCC 12 sees overlapping copies in correct joins of strings (its bug 105329).
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12\\.")
    target_compile_options(${target} PRIVATE -Wno-restrict)
  endif()
endfunction()

# For the archives that go into a host, whatever flags and settings that is built with.
function(drywood_archive_defaults target)
  drywood_target_defaults(${target})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON
                        CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  # Under half the time to compile.
  if(NOT DEFINED CMAKE_UNITY_BUILD)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
  endif()
  if(NOT MSVC)
    target_compile_options(${target} PRIVATE -fexceptions -frtti)
  endif()
  # A plugin that holds one of these symbols can never be unloaded.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
endfunction()

# Adds the current lib/ folder's files to the archive. In a unity build they are one unit, so
# file-local names must differ within a folder.
function(drywood_sources)
  drywood_folder_sources(drywood ${ARGN})
endfunction()

# The same for hot code that every host links, and that is no faster when loops are copied and more
# is inlined. A release builds it at -O2.
function(drywood_lean_sources)
  drywood_folder_sources(drywood_lean ${ARGN})
endfunction()

# The same for files with no hot loop, which a release optimises for size to keep hosts small.
function(drywood_compact_sources)
  drywood_folder_sources(drywood_compact ${ARGN})
endfunction()

function(drywood_folder_sources target)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  target_sources(${target} PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${folder})
endfunction()

# Adds one file that is compiled alone, with the options that follow its name.
function(drywood_source_with_options file)
  target_sources(drywood PRIVATE ${file})
  drywood_translate_options(options ${ARGN})
  set_source_files_properties(${file} TARGET_DIRECTORY drywood PROPERTIES
                              COMPILE_OPTIONS "${options}" SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# Makes the current lib/ folder's files an archive of their own, drywood::FOLDER.
function(drywood_component)
  get_filename_component(name ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  add_library(drywood_${name} STATIC ${ARGN})
  add_library(drywood::${name} ALIAS drywood_${name})
  drywood_archive_defaults(drywood_${name})
  set_target_properties(drywood_${name} PROPERTIES EXPORT_NAME ${name} UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(drywood_${name} PUBLIC drywood
                        PRIVATE $<BUILD_INTERFACE:drywood_internals>)
endfunction()

# Compiles the current lib/ folder's files as drywood_FOLDER, for an archive to take in.
function(drywood_objects)
  get_filename_component(name ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  add_library(drywood_${name} OBJECT ${ARGN})
  drywood_archive_defaults(drywood_${name})
  set_target_properties(drywood_${name} PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(drywood_${name} PRIVATE drywood drywood_internals)
endfunction()

# For the command and its parts, each of which is one unit.
function(drywood_tool_defaults target)
  drywood_target_defaults(${target})
  if(NOT DEFINED CMAKE_UNITY_BUILD)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
  # The hot loops are in the library, so more optimisation here only slows the build.
  drywood_compile_options(${target} $<$<CONFIG:Release,RelWithDebInfo>:-O1>)
  if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12.3)
    target_compile_options(${target} PRIVATE
      $<$<COMPILE_LANGUAGE:CXX>:-include${PROJECT_SOURCE_DIR}/lib/foundation/os/mingw_paths.hpp>)
  endif()
  target_link_libraries(${target} PUBLIC drywood drywood_internals Threads::Threads)
endfunction()

# Makes the current lib/ folder's files a part of the command, drywood_FOLDER.
function(drywood_tool_library)
  get_filename_component(name ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  add_library(drywood_${name} STATIC ${ARGN})
  drywood_tool_defaults(drywood_${name})
endfunction()
