#!/usr/bin/env bash
# Usage: tests/windows.sh BUILD [MODEL.dw...]
# Cross-builds for Windows with MinGW in BUILD/windows, and tests under Wine. Tiny models, and any
# that are named, must give the logits there that they give here, and stored pages and snapshots
# from there must serve here. BUILD is a build for x86-64 with the tests and the command.
# Needs Debian, and downloads libraries and the sources of two through apt.
# shellcheck source=tests/support/cross.sh
source "$(dirname "$0")/support/cross.sh"
cross=$native/windows
export WINEPREFIX=$cross/wine WINEDEBUG=-all LC_ALL=C.UTF-8
configure=(cmake -G Ninja --log-level=ERROR --no-warn-unused-cli -DCMAKE_BUILD_TYPE=None
  --toolchain "$PWD/../cmake/x86_64-w64-mingw32.cmake")

# Usage: build_library NAME [CMAKE_OPTION...]
build_library() {
  mkdir "$scratch/$1"
  tar -xf "$scratch/$1"_*.orig.tar.* -C "$scratch/$1" --strip-components=1
  "${configure[@]}" -S "$scratch/$1" -B "$scratch/$1/build" -DCMAKE_INSTALL_PREFIX=/usr "${@:2}"
  DESTDIR=$scratch/root cmake --build "$scratch/$1/build" --target install
}

prepare_libraries() {
  unpack_libraries "$scratch" amd64
  apt_into "$scratch" amd64 source --tar-only --download-only pcre2 utf8proc
  build_library pcre2 -DPCRE2_BUILD_TESTS=OFF -DPCRE2_BUILD_PCRE2GREP=OFF -DPCRE2_SUPPORT_JIT=ON
  build_library utf8proc
  local usr=$scratch/root/usr
  # These versions do not tell pkg-config that they are static, and utf8proc tells it nothing.
  sed -i 's/^Cflags:.*/& -DPCRE2_STATIC/' "$usr/lib/pkgconfig/libpcre2-8.pc"
  printf '%s\n' 'Name: libutf8proc' 'Description: -' 'Version: 2' 'Cflags: -DUTF8PROC_STATIC' \
    'Libs: -L/usr/lib -lutf8proc' >"$usr/lib/pkgconfig/libutf8proc.pc"
  x86_64-w64-mingw32-g++-posix -std=c++20 -DCATCH_CONFIG_MAIN -Wa,-mbig-obj -I"$usr/include" -x c++ \
    -c - -o "$scratch/main.o" <<<'#include <catch2/catch.hpp>'
  rm "$usr/lib/libCatch2WithMain.a"
  x86_64-w64-mingw32-ar rcs "$usr/lib/libCatch2WithMain.a" "$scratch/main.o"
  mkdir -p "$cross"
  mv "$scratch/root" "$cross/root"
}

here() { "$native/tests/kernels/probe" "$@"; }
there() { wine "$cross/tests/kernels/probe.exe" "$@" | tr -d '\r'; }

# Usage: same EXPECTED FOUND
same() {
  echo "$2"
  [[ -n $1 && $1 == "$2" ]] && return
  echo "expected $1" >&2
  exit 1
}

echo "== Building"
../cmake/install-packages.sh windows
cmake --build "$native" --target drywood_cli make_tiny_model probe
[[ -d $cross/root ]] || prepare_libraries >/dev/null
"${configure[@]}" -S .. -B "$cross" -DDRYWOOD_WINDOWS_ROOT="$cross/root" -DCMAKE_UNITY_BUILD=ON \
  -DDRYWOOD_BUILD_TOOLS=OFF -DDRYWOOD_BUILD_TESTS=ON -DDRYWOOD_TEST_SIMDE=OFF -DDRYWOOD_WERROR=ON \
  -DDRYWOOD_TEST_FILTER='~[large]'
suites=(backend model engine host)
cmake --build "$cross" --target probe hello "${suites[@]/#/test_}"

echo "== Tests, at $SECONDS s"
wineboot --init 2>/dev/null
pattern=${suites[*]}
ctest --test-dir "$cross" --output-on-failure --no-tests=error -R "^(${pattern// /|})$"

echo "== Logits, at $SECONDS s"
for variant in plain gemma3 gpt2; do
  "$native/tests/make_tiny_model" "$scratch/$variant" "$variant"
  "$native/drywood" quantize "$scratch/$variant" "$scratch/$variant.dw" --effort fast >/dev/null
  models+=("$scratch/$variant.dw")
done
for model in "${models[@]}"; do same "$(here "$model" 50)" "$(there "$model" 50)"; done

echo "== Stored pages and snapshots, at $SECONDS s"
written=$(there "$scratch/plain.dw" 100 write "$scratch/saved")
same "${written/ cached 0/ cached 96}" "$(here "$scratch/plain.dw" 100 read "$scratch/saved")"
echo "== Passed, at $SECONDS s"
