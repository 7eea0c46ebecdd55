# shellcheck shell=bash
# What freeze.sh records and check.sh compares.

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
