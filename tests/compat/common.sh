# shellcheck shell=bash
# What freeze.sh records and check.sh compares.

# Usage: offered_flags DRYWOOD    One line for each command and flag.
offered_flags() {
  local command
  for command in $("$1" --help | sed -n '/^subcommands:/I,/^$/s/^  \([a-z]\{1,\}\) .*/\1/p'); do
    "$1" "$command" --help | grep -oE '^ {2,10}(-[a-z], *)?--[a-z0-9-]+' |
      sed "s/.*--/$command --/"
  done | LC_ALL=C sort -u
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
