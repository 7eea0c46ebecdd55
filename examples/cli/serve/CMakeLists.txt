# Debian's cpp-httplib is a shared library known to pkg-config; others are a header and a package.
find_package(httplib CONFIG QUIET)
if(TARGET httplib::httplib)
  set(httplib_target httplib::httplib)
else()
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(HTTPLIB REQUIRED IMPORTED_TARGET cpp-httplib)
  set(httplib_target PkgConfig::HTTPLIB)
endif()

add_library(drywood_serve OBJECT
  answer.cpp api_error.cpp body_budget.cpp connection.cpp delivery.cpp exchange.cpp fleet.cpp
  ledger.cpp listener.cpp metrics.cpp model_source.cpp query.cpp serve.cpp service.cpp shapes.cpp
  shares.cpp tenants.cpp upstreams.cpp)
drywood_target_defaults(drywood_serve)
set_target_properties(drywood_serve PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(exchange.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(drywood_serve PRIVATE ..)
target_compile_options(drywood_serve PRIVATE $<$<CONFIG:Release,RelWithDebInfo>:-O1>)
target_link_libraries(drywood_serve PRIVATE drywood::drywood drywood::http ${httplib_target}
                      fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto)
target_link_libraries(drywood_cli PRIVATE drywood_serve)
