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
write_basic_package_version_file(drywood-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/drywood-config.cmake cmake/link-dependencies.cmake
              ${PROJECT_BINARY_DIR}/drywood-config-version.cmake
        DESTINATION ${drywood_package_dir} COMPONENT library)
install(FILES LICENSE TYPE DOC COMPONENT library)
