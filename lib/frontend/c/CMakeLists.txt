drywood_component(arguments.cpp chat.cpp embedder.cpp engine.cpp handles.cpp model.cpp reply.cpp
                  $<TARGET_OBJECTS:drywood_protocols>)
# It only passes calls on, so more optimisation would only slow the build.
drywood_compile_options(drywood_c $<$<CONFIG:Release>:-Os>)

# A C compiler does not link the C++ runtime by itself.
set(runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER runtime INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|c\\+\\+abi|m)$")
list(REMOVE_DUPLICATES runtime)
set_target_properties(drywood_c PROPERTIES DRYWOOD_RUNTIME "${runtime}")
target_link_libraries(drywood_c INTERFACE "$<$<LINK_LANGUAGE:C>:${runtime}>")

if(drywood_builds_shared)
  include(shared.cmake)
endif()
