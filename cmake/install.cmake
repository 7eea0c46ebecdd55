# A package that holds no absolute path, so that its prefix can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(drywood_package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/drywood)
install(TARGETS drywood EXPORT drywood-targets COMPONENT library
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/drywood TYPE INCLUDE COMPONENT library)
install(EXPORT drywood-targets NAMESPACE drywood:: DESTINATION ${drywood_package_dir}
        COMPONENT library)
foreach(component IN LISTS drywood_components)
  install(TARGETS drywood_${component} EXPORT drywood-${component}-targets COMPONENT library)
  install(EXPORT drywood-${component}-targets NAMESPACE drywood::
          DESTINATION ${drywood_package_dir} COMPONENT library)
endforeach()
if(drywood_builds_shared)
  install(TARGETS drywood_shared EXPORT drywood-shared-targets COMPONENT library
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT drywood-shared-targets NAMESPACE drywood:: DESTINATION ${drywood_package_dir}
          COMPONENT library)
  set(drywood_shared_packages libpcre2-dev libutf8proc-dev)
endif()
write_basic_package_version_file(drywood-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/drywood-config.cmake cmake/link-dependencies.cmake
              ${PROJECT_BINARY_DIR}/drywood-config-version.cmake
        DESTINATION ${drywood_package_dir} COMPONENT library)

# Installs our licence and, where Debian has them, those of the libraries that are compiled in.
function(drywood_install_licences component folder)
  set(into DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/${folder} COMPONENT ${component})
  install(FILES LICENSE ${into})
  foreach(package libeigen3-dev libfmt-dev libxsimd-dev libxxhash-dev nlohmann-json3-dev ${ARGN})
    file(REAL_PATH /usr/share/doc/${package}/copyright notice)
    install(FILES ${notice} ${into} RENAME ${package}.copyright OPTIONAL)
  endforeach()
endfunction()

drywood_install_licences(library libdrywood-dev ${drywood_shared_packages})
if(DRYWOOD_BUILD_TOOLS)
  install(TARGETS drywood_cli COMPONENT tools)
  drywood_install_licences(tools drywood libcli11-dev libcpp-httplib-dev)
endif()

# What a wheel holds beside lib/python. pyproject.toml installs only this component.
if(SKBUILD)
  set(into DESTINATION drywood/native COMPONENT python)
  install(TARGETS drywood_shared LIBRARY ${into} RUNTIME ${into})
  if(DRYWOOD_BUILD_TOOLS)
    install(TARGETS drywood_cli RUNTIME ${into})
  endif()
  set(CMAKE_INSTALL_DATAROOTDIR drywood/native)
  drywood_install_licences(python licences ${drywood_shared_packages} libcli11-dev)
endif()

# Installs NAME.pc, with any further arguments as libraries of the system. The archives are static,
# so all that they need is a plain requirement.
function(drywood_pkg_config name archive requires)
  list(JOIN ARGN " -l" libraries)
  string(REGEX REPLACE "(.+)" " -l\\1" libraries "${libraries}")
  file(RELATIVE_PATH to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
  file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/drywood.pc.in pkgconfig/${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/pkgconfig/${name}.pc
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT library)
endfunction()

set(drywood_requires "libpcre2-8, libutf8proc")
drywood_pkg_config(drywood drywood "${drywood_requires}")
set(drywood_redis_requires "hiredis, libssl, libcrypto")
set(drywood_seal_requires libcrypto)
set(drywood_http_requires libcurl)
if(WIN32)
  set(drywood_system_links ws2_32)
endif()
foreach(component IN LISTS drywood_components)
  if(component STREQUAL "c")
    # The runtime must follow both archives, so this does not require the package of the second.
    get_target_property(runtime drywood_c DRYWOOD_RUNTIME)
    drywood_pkg_config(drywood-c drywood_c "${drywood_requires}" drywood ${runtime})
  else()
    drywood_pkg_config(drywood-${component} drywood_${component}
                       "drywood, ${drywood_${component}_requires}" ${drywood_system_links})
  endif()
endforeach()
if(drywood_builds_shared)
  drywood_pkg_config(drywood-shared drywood_shared "")
endif()
