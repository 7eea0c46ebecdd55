#!/usr/bin/env bash
# Usage: check.sh RELEASE PROGRAM_FOLDER DRYWOOD
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=tests/compat/common.sh
source common.sh

"$3" info "$1/tiny.dw" --verify >/dev/null
diff "$1/results.txt" <(results "$1" "$2")
if LC_ALL=C comm -23 <(sed -f changes.sed "$1/declarations.txt") <(declarations) | grep .; then
  echo "release $1 declared the above" >&2
  exit 1
fi
if LC_ALL=C comm -23 "$1/flags.txt" <(offered_flags "$3") | grep .; then
  echo "release $1 offered the flags above" >&2
  exit 1
fi
