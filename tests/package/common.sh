# shellcheck shell=bash
# For the scripts that build hosts outside the checkout. Their first argument is a build folder.
set -euo pipefail
if (($# == 0)) || [[ ! -f $1/CMakeCache.txt ]]; then
  echo "usage: $0 BUILD   (a build with the tests and the command)" >&2
  exit 2
fi
build=$(cd "$1" && pwd)
checkout=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
  echo "$1" >&2
  exit 1
}

setting() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }

# Usage: configure_host FOLDER NAME [CMAKE_OPTION...]    Copies FOLDER to $work/NAME first.
configure_host() {
  cp -r "$checkout/$1" "$work/$2"
  cmake -S "$work/$2" -B "$work/$2/build" -G Ninja --log-level=WARNING --no-warn-unused-cli \
    -DCMAKE_CXX_COMPILER="$(setting CMAKE_CXX_COMPILER)" "${@:3}"
}

# Writes $work/model.dw, from the real model if there is one.
make_model() {
  local source=${DRYWOOD_TEST_MODEL:-$work/tiny}
  [[ -n ${DRYWOOD_TEST_MODEL:-} ]] || "$build/tests/make_tiny_model" "$source"
  "$build/drywood" quantize "$source" "$work/model.dw" --effort fast >/dev/null
}

# Before any long build, so that a missing program or model is found at once.
expect_answer() {
  make_model
  "$build/examples/hello/hello" "$work/model.dw" >"$work/expected"
  [[ -s $work/expected ]] || fail "the build's hello says nothing"
}

# Usage: orders PROGRAM...    It must print an order that fits the schema of the C and C# examples.
orders() {
  "$@" "$work/model.dw" | tee "$work/order"
  echo
  local wood='"wood":"(oak|pine|birch)"' logs='"logs":[1-9][0-9]?'
  tr -d '[:space:]' <"$work/order" | grep -qxE "\{($wood,$logs|$logs,$wood)\}" ||
    fail "that is no order"
}

# Usage: answers HELLO    It must say what the build's own hello did in expect_answer.
answers() {
  "$1" "$work/model.dw" | tee "$work/answer"
  echo
  cmp "$work/answer" "$work/expected"
}
