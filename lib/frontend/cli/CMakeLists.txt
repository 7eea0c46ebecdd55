find_package(CLI11 REQUIRED)

add_executable(drywood_cli
  batch.cpp bench.cpp commands.cpp console.cpp declaration.cpp embed.cpp eval.cpp input.cpp
  inspect.cpp interrupt.cpp mapped_files.cpp match.cpp model_cache.cpp models.cpp profile.cpp quantize.cpp
  run.cpp score.cpp serve.cpp served_models.cpp shared_flags.cpp warm.cpp)
set_source_files_properties(declaration.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
drywood_tool_defaults(drywood_cli)
set_target_properties(drywood_cli PROPERTIES OUTPUT_NAME drywood
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(drywood_cli PRIVATE drywood_hub drywood_profile drywood_server drywood::redis
                      drywood::seal CLI11::CLI11)

# The manifest makes arguments, variables and narrow paths UTF-8.
if(MSVC)
  target_sources(drywood_cli PRIVATE drywood.manifest)
elseif(WIN32)
  target_sources(drywood_cli PRIVATE drywood.rc)
endif()
