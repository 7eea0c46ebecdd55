# shellcheck shell=bash
# What freeze.sh records, and check.sh and check_bindings.sh compare.

# Usage: offered_flags DRYWOOD [COMMAND...]    One line for each flag of each command, at any depth.
offered_flags() {
  local help command
  help=$("$@" --help)
  {
    (($# == 1)) || grep -oE '^ {2,10}(-[a-z], *)?--[a-z0-9-]+' <<<"$help" | sed "s/.*--/${*:2} --/"
    sed -n '/^Commands.*:$/,/^$/s/^  \([a-z]\{1,\}\) .*/\1/p' <<<"$help" |
      while read -r command; do offered_flags "$@" "$command"; done
  } | LC_ALL=C sort -u
}

declarations() { python3 declarations.py ../../include/drywood/*.hpp | LC_ALL=C sort; }

# Usage: results RELEASE_FOLDER PROGRAM_FOLDER...
results() {
  local name saved PATH=$PATH
  for name in "${@:2}"; do PATH=$name:$PATH; done
  for name in hello game_loop agents forward_loop; do
    echo "$name $(set -o pipefail && "$name" "$1/tiny.dw" | cksum || echo failed)"
  done
  # Its text depends on the system's arithmetic.
  custom_backend "$1/tiny.dw" >/dev/null && echo "custom_backend conforms"
  saved=$(mktemp -d)
  cp -r "$1/saved/." "$saved"
  probe "$1/tiny.dw" 40 read "$saved" || echo "probe failed"
  rm -r "$saved"
}

# The test c_abi ties this list to the header and to the shared library's exports.
c_symbols() { grep -v '^//' ../c/abi.txt | grep . | LC_ALL=C sort; }

# Usage: python_names BUILD PYTHON
python_names() { PYTHONPATH=$1/python "$2" -B signatures.py | LC_ALL=C sort; }

# Usage: binding_results RELEASE_FOLDER BUILD PYTHON
# The C program is compiled with the release's own header, as one that is already shipped was.
binding_results() {
  local program
  program=$(mktemp)
  "${CC:-cc}" -std=c99 -I "$1/include" "$1/order.c" -L "$2" -Wl,-rpath,"$2" -ldrywood_shared -o "$program"
  "$program" "$1/tiny.dw" || echo "order failed"
  rm "$program"
  echo
  PYTHONPATH=$2/python "$3" -B "$1/calls.py" "$1" || echo "calls.py failed"
}

# Usage: still_has FROZEN CURRENT    Both are sorted lists.
still_has() {
  LC_ALL=C comm -23 "$1" "$2" | grep . || return 0
  echo "The release offered the above, which are gone" >&2
  return 1
}
