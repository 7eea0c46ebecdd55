drywood_component(answer.cpp body.cpp call.cpp catalog.cpp client.cpp endpoint.cpp events.cpp
                  responses.cpp settings.cpp)
drywood_find_links(http)
target_link_libraries(drywood_http PRIVATE ${drywood_http_links})
