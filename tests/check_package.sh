#!/usr/bin/env bash
# Usage: check_package.sh BUILD_DIR COMPILER FLAGS
# Installs the library, moves the prefix, and builds and runs examples/hello and a host of each
# component against it.
set -euo pipefail
build=$1 compiler=$2 flags=$3
source=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cmake --install "$build" --component library --prefix "$work/first" >/dev/null
mv "$work/first" "$work/moved prefix"
if grep -rlF -e "$source" -e "$work/first" --include='*.cmake' "$work/moved prefix"; then
  echo "the installed files above hold absolute paths" >&2
  exit 1
fi

# Usage: build_host FOLDER NAME [CMAKE_OPTION...]
build_host() {
  cp -r "$source/$1" "$work/$2"
  cmake -S "$work/$2" -B "$work/$2/build" -G Ninja -DCMAKE_PREFIX_PATH="$work/moved prefix" \
    -DCMAKE_CXX_COMPILER="$compiler" \
    -DCMAKE_CXX_FLAGS="$flags -Wall -Wextra -Werror -fno-exceptions -fno-rtti" "${@:3}"
  cmake --build "$work/$2/build"
}

build_host tests/package components
for component in redis seal http; do
  (cd "$work" && "components/build/$component")
done

# A host that asks for no component needs none of their libraries.
build_host examples/hello hello --no-warn-unused-cli -DCMAKE_DISABLE_FIND_PACKAGE_CURL=ON \
  -DCMAKE_DISABLE_FIND_PACKAGE_OpenSSL=ON

"$build/tests/make_tiny_model" "$work/tiny"
"$build/drywood" quantize "$work/tiny" "$work/tiny.dw"
"$work/hello/build/hello" "$work/tiny.dw" >"$work/answer"
[[ $(wc -c <"$work/answer") -gt 1 ]]
