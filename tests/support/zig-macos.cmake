# For tests/macos.sh. The folder DRYWOOD_MACOS_FOLDER has Zig's tools in bin/, and the libraries in
# root/usr/.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_VERSION 22)
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES DRYWOOD_MACOS_FOLDER)
get_filename_component(CMAKE_SYSTEM_PROCESSOR ${DRYWOOD_MACOS_FOLDER} NAME)
set(CMAKE_C_COMPILER ${DRYWOOD_MACOS_FOLDER}/bin/cc)
set(CMAKE_CXX_COMPILER ${DRYWOOD_MACOS_FOLDER}/bin/c++)
set(CMAKE_AR ${DRYWOOD_MACOS_FOLDER}/bin/ar)
set(CMAKE_RANLIB ${DRYWOOD_MACOS_FOLDER}/bin/ranlib)
set(CMAKE_INSTALL_NAME_TOOL false)  # Nothing is installed.

set(drywood_root ${DRYWOOD_MACOS_FOLDER}/root)
include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/cross-root.cmake)
