find_package(CLI11 REQUIRED)

add_executable(drywood_cli
  answer.cpp batch.cpp bench.cpp cache.cpp chat_input.cpp chat_settings.cpp commands.cpp
  completion.cpp console.cpp declaration.cpp embed.cpp eval.cpp help.cpp input.cpp inspect.cpp
  interrupt.cpp line_editor.cpp mapped_files.cpp match.cpp model_cache.cpp models.cpp profile.cpp
  quantize.cpp run.cpp score.cpp serve.cpp served_models.cpp shared_flags.cpp terminal_chat.cpp
  warm.cpp)
set_source_files_properties(declaration.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
drywood_tool_defaults(drywood_cli)
set_target_properties(drywood_cli PROPERTIES OUTPUT_NAME drywood
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(drywood_cli PRIVATE drywood_hub drywood_profile drywood_server drywood::redis
                      drywood::seal CLI11::CLI11)

# Without libedit, the chat leaves editing to the terminal, as it does to Windows' console.
find_package(PkgConfig REQUIRED)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  pkg_check_modules(LIBEDIT REQUIRED IMPORTED_TARGET libedit)
elseif(NOT WIN32)
  pkg_check_modules(LIBEDIT IMPORTED_TARGET libedit>=3.1)
endif()
if(LIBEDIT_FOUND)
  target_sources(drywood_cli PRIVATE key_reader.cpp libedit_editor.cpp)
  # Alone, because histedit.h defines many short macros.
  set_source_files_properties(libedit_editor.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_compile_definitions(drywood_cli PRIVATE DRYWOOD_HAS_LIBEDIT)
  target_link_libraries(drywood_cli PRIVATE PkgConfig::LIBEDIT)
endif()

# The manifest makes arguments, variables and narrow paths UTF-8.
if(MSVC)
  target_sources(drywood_cli PRIVATE drywood.manifest)
elseif(WIN32)
  target_sources(drywood_cli PRIVATE drywood.rc)
endif()
