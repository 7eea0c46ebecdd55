# drywood::shared, which exports the functions of drywood.h and nothing else. It is not called
# libdrywood, since -ldrywood would then find it in place of the archive.
add_library(drywood_shared SHARED $<TARGET_OBJECTS:drywood_c> $<TARGET_OBJECTS:drywood_protocols>)
add_library(drywood::shared ALIAS drywood_shared)
set_target_properties(drywood_shared PROPERTIES EXPORT_NAME shared LINKER_LANGUAGE CXX
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(NOT SKBUILD)  # A wheel cannot hold the links.
  set_target_properties(drywood_shared PROPERTIES SOVERSION 1)
endif()
if(WIN32)
  set_target_properties(drywood_shared PROPERTIES PREFIX "")
endif()
target_include_directories(drywood_shared INTERFACE
                           $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

# PCRE2 and utf8proc go inside. The archive is named by its file, since its target would bring their
# shared libraries along.
set(text_archives)
foreach(library IN LISTS drywood_text_LINK_LIBRARIES)
  string(REGEX REPLACE "\\.(so|dylib)$" ".a" archive "${library}")
  if(NOT EXISTS "${archive}")
    message(WARNING "There is no static library for ${library}, so drywood::shared will need it")
    set(archive "${library}")
  endif()
  list(APPEND text_archives "${archive}")
endforeach()
target_link_libraries(drywood_shared PRIVATE $<TARGET_FILE:drywood> ${text_archives}
                      Threads::Threads)
add_dependencies(drywood_shared drywood)

# Hidden visibility is not enough: the standard library's templates and those two would still show.
set(header ${PROJECT_SOURCE_DIR}/include/drywood/drywood.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(READ ${header} declarations)
string(REGEX MATCHALL "\nDRYWOOD_API [^(\n]+" names "${declarations}")
list(TRANSFORM names REPLACE "^\n.* " "")
set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports)
if(WIN32)
  list(JOIN names "\n" lines)
  string(APPEND exports .def)
  file(CONFIGURE OUTPUT ${exports} CONTENT "EXPORTS\n${lines}\n")
  target_sources(drywood_shared PRIVATE ${exports})
elseif(APPLE)
  list(JOIN names "\n_" lines)
  file(CONFIGURE OUTPUT ${exports} CONTENT "_${lines}\n")
  target_link_options(drywood_shared PRIVATE LINKER:-exported_symbols_list,${exports}
                      LINKER:-dead_strip)
else()
  file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: ${names}; local: *; };\n")
  target_link_options(drywood_shared PRIVATE LINKER:--version-script=${exports}
                      LINKER:--gc-sections)
endif()
set_target_properties(drywood_shared PROPERTIES LINK_DEPENDS ${exports})
