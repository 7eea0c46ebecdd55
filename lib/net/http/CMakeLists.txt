drywood_component(client.cpp endpoint.cpp transport.cpp $<TARGET_OBJECTS:drywood_protocols>
                  $<TARGET_OBJECTS:drywood_socket>)
drywood_find_links(http)
target_link_libraries(drywood_http PRIVATE ${drywood_http_links} $<$<PLATFORM_ID:Windows>:ws2_32>)
