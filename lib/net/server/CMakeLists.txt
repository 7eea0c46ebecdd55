# Debian's cpp-httplib is a shared library known to pkg-config; others are a header and a package.
find_package(httplib CONFIG QUIET)
if(TARGET httplib::httplib)
  set(httplib_target httplib::httplib)
else()
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(HTTPLIB REQUIRED IMPORTED_TARGET cpp-httplib)
  set(httplib_target PkgConfig::HTTPLIB)
endif()

# The page's files become arrays of characters, since compilers limit the length of a string literal.
set(arrays "")
foreach(file index.html page.css page.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${file})
  file(READ page/${file} bytes HEX)
  string(REGEX REPLACE "(..)" "'\\\\x\\1',\n" bytes "${bytes}")
  string(MAKE_C_IDENTIFIER ${file} name)
  string(APPEND arrays "constexpr char ${name}[]{\n${bytes}};\n")
endforeach()
file(CONFIGURE OUTPUT embedded/page_files.inc CONTENT "@arrays@" @ONLY)

drywood_tool_library(authenticator.cpp connection.cpp cors.cpp delivery.cpp embedding_routes.cpp
                     http_session.cpp listener.cpp metrics.cpp model_registry.cpp page.cpp quotas.cpp
                     request_body.cpp response_store.cpp server.cpp token_routes.cpp upstreams.cpp)
set_source_files_properties(http_session.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(drywood_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
target_link_libraries(drywood_server PUBLIC drywood::http drywood_os OpenSSL::Crypto
                      PRIVATE ${httplib_target})
