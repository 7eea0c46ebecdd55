#!/usr/bin/env bash
# Usage: tests/macos.sh BUILD
# Compiles and links the libraries, the command and the examples for macOS on Arm and on x86, in
# BUILD/macos, with warnings and GNU extensions as errors. Nothing is run. The compiler, Darwin's
# headers and libc++ are Zig's. Needs Debian and micromamba, through which it downloads libraries.
# shellcheck source=tests/support/foreign.sh
source "$(dirname "$0")/support/foreign.sh"
macos=$native/macos
export ZIG_GLOBAL_CACHE_DIR=$macos/zig-cache ZIG_LOCAL_CACHE_DIR=$macos/zig-cache

# Usage: write_tools FOLDER TARGET
write_tools() {
  local tool
  mkdir -p "$1"
  for tool in ar ranlib; do
    printf '#!/bin/sh\nexec %q %s "$@"\n' "$zig" $tool >"$1/$tool"
  done
  # Zig names a CPU where others name an architecture. Optimising would only take time.
  # Its math.h and its libc++ each include float.h for different macros, and only the first gets them.
  local options='-O0 -g0 -fno-sanitize=undefined -include float.h -include __float_infinity_nan.h'
  # shellcheck disable=SC2016
  for tool in cc c++; do
    printf '#!/usr/bin/env bash\nexec %q %s -target %s %s %s\n' \
      "$zig" $tool "$2" '"${@/#-march=armv8.[0-9]-a/-mcpu=apple_m1}"' "$options" >"$1/$tool"
  done
  chmod +x "$1"/*
}

[[ -x $macos/venv/bin/pip ]] || python3 -m venv "$macos/venv"
"$macos/venv/bin/pip" install --quiet ziglang==0.17.1
zig=$(echo "$macos"/venv/lib/python*/site-packages/ziglang/zig)

for processor in arm64 x86_64; do
  echo "== Building for $processor, at $SECONDS s"
  cross=$macos/$processor
  write_tools "$cross/bin" "${processor/arm64/aarch64}-macos"
  configure=(cmake -G Ninja --log-level=ERROR --no-warn-unused-cli -DCMAKE_BUILD_TYPE=None
    --toolchain "$PWD/support/zig-macos.cmake" -DDRYWOOD_MACOS_FOLDER="$cross")
  [[ -d $cross/root ]] ||
    prepare_libraries "$cross" "osx-${processor#x86_}" "$cross/bin/cc" >/dev/null
  network_libraries "$cross/conda" dylib
  "${configure[@]}" -S .. -B "$cross" -DCMAKE_UNITY_BUILD=ON -DDRYWOOD_WERROR=ON \
    -DDRYWOOD_WITH_SHARED=ON -DCMAKE_CXX_COMPILER_LAUNCHER= "${network[@]}"
  cmake --build "$cross"
  file "$cross/drywood" | grep "Mach-O 64-bit $processor executable"
  file -L "$cross/libdrywood_shared.dylib" | grep "Mach-O 64-bit $processor dynamically linked"
done
echo "== Passed, at $SECONDS s"
