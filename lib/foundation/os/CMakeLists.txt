drywood_compact_sources(cgroup.cpp cores.cpp)
if(WIN32)
  set(system windows)
  # Alone, because windows.h defines macros with everyday names.
  drywood_source_with_options(windows_file.cpp)
  drywood_source_with_options(windows_process.cpp)
else()
  set(system posix)
  drywood_compact_sources(posix_file.cpp posix_process.cpp)
endif()

# The core archive uses no network, so each component that does takes in this object.
if(redis IN_LIST drywood_components OR http IN_LIST drywood_components)
  add_library(drywood_socket OBJECT socket.cpp)
  drywood_archive_defaults(drywood_socket)
  target_link_libraries(drywood_socket PRIVATE drywood_internals)
endif()

if(DRYWOOD_BUILD_TOOLS)
  drywood_tool_library(${system}_program.cpp ${system}_stream.cpp ${system}_terminal.cpp)
  target_link_libraries(drywood_os PUBLIC drywood::http)  # For its sockets.
endif()
