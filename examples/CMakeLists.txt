add_subdirectory(cli)
add_subdirectory(hello)
drywood_target_defaults(hello)
