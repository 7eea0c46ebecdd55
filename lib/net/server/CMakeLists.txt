# Debian's cpp-httplib is a shared library known to pkg-config; others are a header and a package.
find_package(httplib CONFIG QUIET)
if(TARGET httplib::httplib)
  set(httplib_target httplib::httplib)
else()
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(HTTPLIB REQUIRED IMPORTED_TARGET cpp-httplib)
  set(httplib_target PkgConfig::HTTPLIB)
endif()

drywood_tool_library(authenticator.cpp connection.cpp cors.cpp delivery.cpp embedding_routes.cpp
                     http_session.cpp listener.cpp metrics.cpp model_registry.cpp quotas.cpp
                     request_body.cpp response_store.cpp server.cpp token_routes.cpp upstreams.cpp)
set_source_files_properties(http_session.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(drywood_server PUBLIC drywood::http drywood_os OpenSSL::Crypto
                      PRIVATE ${httplib_target})
