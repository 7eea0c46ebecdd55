drywood_component(sealed_store.cpp)
drywood_find_links(seal)
target_link_libraries(drywood_seal PRIVATE ${drywood_seal_links})
