# For toolchain files: finds libraries only under usr/ in the folder `drywood_root`.
set(ENV{PKG_CONFIG_LIBDIR} ${drywood_root}/usr/lib/pkgconfig)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${drywood_root})
set(CMAKE_SYSTEM_PREFIX_PATH /usr /usr/lib/x86_64-linux-gnu/cmake)
set(CMAKE_FIND_ROOT_PATH ${drywood_root})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
