# Cross-compiles for 64-bit Arm Linux, with Debian's g++-aarch64-linux-gnu. The libraries are the
# system's own :arm64 packages, or those unpacked in the folder DRYWOOD_ARM_ROOT.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES DRYWOOD_ARM_ROOT)
set(ENV{PKG_CONFIG_LIBDIR}
    ${DRYWOOD_ARM_ROOT}/usr/lib/aarch64-linux-gnu/pkgconfig:${DRYWOOD_ARM_ROOT}/usr/share/pkgconfig)
if(DRYWOOD_ARM_ROOT)
  set(ENV{PKG_CONFIG_SYSROOT_DIR} ${DRYWOOD_ARM_ROOT})
  set(CMAKE_FIND_ROOT_PATH ${DRYWOOD_ARM_ROOT})
  set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
  set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
  set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
  set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
endif()
