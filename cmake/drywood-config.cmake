set(drywood_find_mode QUIET)
include(${CMAKE_CURRENT_LIST_DIR}/link-dependencies.cmake)
if(NOT TARGET Threads::Threads OR NOT TARGET PkgConfig::drywood_text)
  set(drywood_FOUND FALSE)
  set(drywood_NOT_FOUND_MESSAGE
      "drywood needs threads, pkg-config, and the development files of PCRE2 and utf8proc")
  return()
endif()
include(${CMAKE_CURRENT_LIST_DIR}/drywood-targets.cmake)
