drywood_component(connection.cpp nodes.cpp pipeline.cpp protocol.cpp settings.cpp socket.cpp
                  store.cpp tls.cpp $<TARGET_OBJECTS:drywood_socket>)
drywood_find_links(redis)
target_link_libraries(drywood_redis PRIVATE ${drywood_redis_links} $<$<PLATFORM_ID:Windows>:ws2_32>)
