find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(Threads REQUIRED)

add_executable(drywood_cli
  arguments.cpp batch.cpp batch_file.cpp
  bench.cpp console.cpp declaration.cpp digest.cpp eval.cpp files.cpp
  generation.cpp gguf.cpp health_flags.cpp http.cpp hub.cpp hub_download.cpp hub_settings.cpp
  inspect.cpp interrupt.cpp json.cpp line_reader.cpp main.cpp mapped_files.cpp messages.cpp
  model_cache.cpp models.cpp numbers.cpp prepare.cpp requests.cpp run.cpp
  prompt.cpp shared_flags.cpp store_flags.cpp warm.cpp)
set_source_files_properties(declaration.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_subdirectory(profile)
add_subdirectory(serve)
drywood_target_defaults(drywood_cli)
set_target_properties(drywood_cli PROPERTIES OUTPUT_NAME drywood UNITY_BUILD_BATCH_SIZE 0
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# The hot loops are in the library; more optimisation here only slows the build.
target_compile_options(drywood_cli PRIVATE $<$<CONFIG:Release,RelWithDebInfo>:-O1>)
target_link_libraries(drywood_cli PRIVATE drywood::drywood CLI11::CLI11 CURL::libcurl fmt::fmt
                      nlohmann_json::nlohmann_json OpenSSL::Crypto Threads::Threads drywood_limits)
foreach(component IN LISTS drywood_components)
  target_link_libraries(drywood_cli PRIVATE $<TARGET_NAME_IF_EXISTS:drywood::${component}>)
endforeach()
