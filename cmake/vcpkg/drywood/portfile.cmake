# The source is the last commit of the checkout that holds this port. In a copy of the port, set
# these two to a git URL and a whole commit id.
set(drywood_url "")
set(drywood_commit "")

if(NOT drywood_url)
  get_filename_component(checkout "${CURRENT_PORT_DIR}/../../.." ABSOLUTE)
  if(NOT EXISTS "${checkout}/include/drywood" OR NOT EXISTS "${checkout}/.git")
    message(FATAL_ERROR "This port is outside a git checkout of drywood. Set drywood_url and "
                        "drywood_commit in ${CMAKE_CURRENT_LIST_FILE}")
  endif()
  vcpkg_find_acquire_program(GIT)
  vcpkg_execute_in_download_mode(COMMAND "${GIT}" rev-parse HEAD WORKING_DIRECTORY "${checkout}"
    OUTPUT_VARIABLE drywood_commit OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(drywood_url "file://${checkout}")
endif()

vcpkg_check_linkage(ONLY_STATIC_LIBRARY)
vcpkg_from_git(OUT_SOURCE_PATH SOURCE_PATH URL "${drywood_url}" REF "${drywood_commit}")

vcpkg_check_features(OUT_FEATURE_OPTIONS libraries FEATURES
  http DRYWOOD_WITH_HTTP
  redis DRYWOOD_WITH_REDIS
  seal DRYWOOD_WITH_SEAL)
vcpkg_check_features(OUT_FEATURE_OPTIONS tools FEATURES tools DRYWOOD_BUILD_TOOLS)
set(pkgconf "${CURRENT_HOST_INSTALLED_DIR}/tools/pkgconf/pkgconf${VCPKG_HOST_EXECUTABLE_SUFFIX}")
vcpkg_cmake_configure(SOURCE_PATH "${SOURCE_PATH}"
  OPTIONS ${libraries} -DDRYWOOD_WITH_C=ON -DDRYWOOD_BUILD_EXAMPLES=OFF -DCMAKE_UNITY_BUILD=ON
          "-DPKG_CONFIG_EXECUTABLE=${pkgconf}"
  OPTIONS_RELEASE ${tools}
  OPTIONS_DEBUG -DDRYWOOD_BUILD_TOOLS=OFF)
vcpkg_cmake_install()
vcpkg_cmake_config_fixup(CONFIG_PATH lib/cmake/drywood)
vcpkg_fixup_pkgconfig()
if("tools" IN_LIST FEATURES)
  vcpkg_copy_tools(TOOL_NAMES drywood AUTO_CLEAN)
endif()

file(REMOVE_RECURSE "${CURRENT_PACKAGES_DIR}/debug/include" "${CURRENT_PACKAGES_DIR}/debug/share"
                    "${CURRENT_PACKAGES_DIR}/share/doc")
file(INSTALL "${CMAKE_CURRENT_LIST_DIR}/usage" DESTINATION "${CURRENT_PACKAGES_DIR}/share/${PORT}")
vcpkg_install_copyright(FILE_LIST "${SOURCE_PATH}/LICENSE")
