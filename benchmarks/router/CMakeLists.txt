add_executable(bench_router chats.cpp escalation.cpp main.cpp questions.cpp replicas.cpp
                            ${PROJECT_SOURCE_DIR}/tests/router/simulation.cpp)
drywood_target_defaults(bench_router)
target_include_directories(bench_router PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(bench_router PRIVATE drywood drywood_internals)
set_target_properties(bench_router PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
