# shellcheck shell=bash
# For the scripts that build for Windows and macOS. They set `configure` to their CMake command.
# shellcheck disable=SC2154
# shellcheck source=tests/support/cross.sh
source "$(dirname "$0")/support/cross.sh"

# Usage: build_library FOLDER [CMAKE_OPTION...]
build_library() {
  "${configure[@]}" -S "$1" -B "$1/build" -DCMAKE_INSTALL_PREFIX=/usr -DBUILD_SHARED_LIBS=OFF \
    -DCMAKE_POSITION_INDEPENDENT_CODE=ON -Wno-deprecated "${@:2}"
  DESTDIR=$work/root cmake --build "$1/build" --target install
}

# Usage: describe_library NAME CFLAGS LIBS
describe_library() {
  printf '%s\n' "Name: $1" 'Description: -' 'Version: 1' "Cflags: $2" "Libs: -L/usr/lib $3" \
    >"$work/root/usr/lib/pkgconfig/$1.pc"
}

# Usage: prepare_libraries FOLDER PLATFORM COMPILER...
# Puts every library that the command needs in FOLDER/root/usr. OpenSSL and libcurl are
# conda-forge's for PLATFORM, in FOLDER/conda, and the others are built from Debian's sources.
prepare_libraries() {
  local work=$scratch/$2 name source
  local usr=$work/root/usr
  mkdir -p "$1" "$work"
  CONDA_OVERRIDE_OSX=13 CONDA_OVERRIDE_WIN=10 micromamba create -q -y -p "$1/conda" \
    --platform "$2" -c conda-forge openssl=3 libcurl
  unpack_libraries "$work" amd64 libcli11-dev
  # Debian's own hiredis is too old for Windows, but its Redis holds a newer one.
  apt_into "$work" amd64 source --tar-only --download-only pcre2 utf8proc cpp-httplib redis
  for name in pcre2 utf8proc cpp-httplib redis; do
    mkdir "$work/$name"
    tar -xf "$work/$name"_*.orig.tar.* -C "$work/$name" --strip-components=1
  done

  build_library "$work/pcre2" -DPCRE2_BUILD_TESTS=OFF -DPCRE2_BUILD_PCRE2GREP=OFF \
    -DPCRE2_SUPPORT_JIT=ON
  build_library "$work/utf8proc"
  mkdir "$usr/include/hiredis"
  cp "$work"/redis/deps/hiredis/*.h "$usr/include/hiredis"
  for source in alloc async hiredis net read sds sockcompat; do
    "${@:3}" -w -c "$work/redis/deps/hiredis/$source.c" -o "$work/redis/$source.o"
  done
  "$(sed -n 's/^set(CMAKE_AR "\(.*\)")/\1/p' "$work"/utf8proc/build/CMakeFiles/*/CMakeCCompiler.cmake)" \
    rcs "$usr/lib/libhiredis.a" "$work"/redis/*.o
  cp "$work/cpp-httplib/httplib.h" "$usr/include"
  # This PCRE2 does not tell pkg-config that it is static, and the others tell it nothing.
  describe_library libpcre2-8 -DPCRE2_STATIC -lpcre2-8
  describe_library libutf8proc -DUTF8PROC_STATIC -lutf8proc
  describe_library hiredis -I/usr/include/hiredis -lhiredis
  describe_library cpp-httplib '' ''
  mv "$work/root" "$1/root"
}

# Usage: network_libraries PREFIX ENDING
# Sets `network` to the CMake options that name conda-forge's libraries.
network_libraries() {
  # shellcheck disable=SC2034
  network=(-DCURL_NO_CURL_CMAKE=ON -D{CURL,OPENSSL}_INCLUDE_DIR="$1/include"
    -DCURL_LIBRARY="$1/lib/libcurl.$2" -D{OPENSSL_SSL_LIBRARY,SSL_EAY}"=$1/lib/libssl.$2"
    -D{OPENSSL_CRYPTO_LIBRARY,LIB_EAY}"=$1/lib/libcrypto.$2")
}
