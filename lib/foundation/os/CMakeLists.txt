drywood_compact_sources(cgroup.cpp)
if(WIN32)
  # Alone, because windows.h defines macros with everyday names.
  drywood_source_with_options(windows_file.cpp)
  drywood_source_with_options(windows_process.cpp)
else()
  drywood_compact_sources(posix_file.cpp posix_process.cpp)
endif()
