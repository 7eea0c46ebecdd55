#!/usr/bin/env bash
# Usage: check_package.sh BUILD_DIR COMPILER FLAGS
# Installs the library, moves the prefix, and builds and runs examples/hello against it.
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

cp -r "$source/examples/hello" "$work/hello"
cmake -S "$work/hello" -B "$work/build" -G Ninja -DCMAKE_PREFIX_PATH="$work/moved prefix" \
  -DCMAKE_CXX_COMPILER="$compiler" \
  -DCMAKE_CXX_FLAGS="$flags -Wall -Wextra -Werror -fno-exceptions -fno-rtti"
cmake --build "$work/build"

"$build/tests/make_tiny_model" "$work/tiny"
"$build/drywood" quantize "$work/tiny" "$work/tiny.dw"
"$work/build/hello" "$work/tiny.dw" >"$work/answer"
[[ $(wc -c <"$work/answer") -gt 1 ]]
