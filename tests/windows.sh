#!/usr/bin/env bash
# Usage: tests/windows.sh BUILD [MODEL.dw...]
# Cross-builds for Windows with MinGW in BUILD/windows, and tests the library, the command and the
# server under Wine. Tiny models, and any that are named, must give the logits there that they give
# here, and stored pages and snapshots from there must serve here. BUILD is a build for x86-64 with
# the tests and the command. Needs Debian and micromamba, through which it downloads libraries.
# shellcheck source=tests/support/foreign.sh
source "$(dirname "$0")/support/foreign.sh"
cross=$native/windows
export WINEPREFIX=$cross/wine WINEPATH=$cross/conda/Library/bin WINEDEBUG=-all LC_ALL=C.UTF-8
configure=(cmake -G Ninja --log-level=ERROR --no-warn-unused-cli -DCMAKE_BUILD_TYPE=None
  --toolchain "$PWD/../cmake/x86_64-w64-mingw32.cmake")

build_catch2() {
  local usr=$cross/root/usr
  x86_64-w64-mingw32-g++-posix -std=c++20 -DCATCH_CONFIG_MAIN -Wa,-mbig-obj -I"$usr/include" -x c++ \
    -c - -o "$scratch/main.o" <<<'#include <catch2/catch.hpp>'
  rm "$usr/lib/libCatch2WithMain.a"
  x86_64-w64-mingw32-ar rcs "$usr/lib/libCatch2WithMain.a" "$scratch/main.o"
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
if [[ ! -d $cross/root ]]; then
  prepare_libraries "$cross" win-64 x86_64-w64-mingw32-gcc-posix >/dev/null
  build_catch2
fi
network_libraries "$cross/conda/Library" lib
"${configure[@]}" -S .. -B "$cross" -DDRYWOOD_WINDOWS_ROOT="$cross/root" -DCMAKE_UNITY_BUILD=ON \
  -DDRYWOOD_BUILD_TOOLS=ON -DDRYWOOD_BUILD_TESTS=ON -DDRYWOOD_TEST_SIMDE=OFF -DDRYWOOD_WERROR=ON \
  -DDRYWOOD_TEST_FILTER='~[large]' "${network[@]}"
suites=(backend model engine host)
cmake --build "$cross" --target drywood_cli probe hello through_pipe "${suites[@]/#/test_}"

echo "== Tests, at $SECONDS s"
wineboot --init 2>/dev/null
pattern=${suites[*]}
ctest --test-dir "$cross" --output-on-failure --no-tests=error --timeout 900 -R "^(${pattern// /|})$"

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

echo "== The command and the server, at $SECONDS s"
(cd cli && DRYWOOD=$native/drywood DRYWOOD_EXE=$cross/drywood.exe \
  THROUGH_PIPE=$cross/tests/cli/through_pipe.exe \
  DRYWOOD_MODELS=$(printf '%s\n' "${models[@]}") MAKE_TINY_MODEL=$native/tests/make_tiny_model \
  PYTHONPATH=../redis:serve python3 -B -m unittest under_wine)
echo "== Passed, at $SECONDS s"
