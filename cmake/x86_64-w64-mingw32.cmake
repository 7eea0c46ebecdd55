# Cross-compiles for 64-bit Windows, with Debian's g++-mingw-w64-x86-64-posix and lld. The
# libraries are under usr/ in the folder DRYWOOD_WINDOWS_ROOT.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc-posix)
set(CMAKE_CXX_COMPILER x86_64-w64-mingw32-g++-posix)
set(CMAKE_RC_COMPILER x86_64-w64-mingw32-windres)
# GNU ld takes minutes over unoptimised templates. Debian's MinGW ignores -fuse-ld, so a specs file
# names lld, which takes no plugin.
set(CMAKE_EXE_LINKER_FLAGS_INIT
    "-static -fno-use-linker-plugin -specs=${CMAKE_CURRENT_LIST_DIR}/lld.specs")
set(CMAKE_CROSSCOMPILING_EMULATOR wine)

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES DRYWOOD_WINDOWS_ROOT)
set(drywood_root ${DRYWOOD_WINDOWS_ROOT})
include(${CMAKE_CURRENT_LIST_DIR}/cross-root.cmake)
