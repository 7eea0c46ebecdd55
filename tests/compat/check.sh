#!/usr/bin/env bash
# Usage: check.sh RELEASE PROGRAM_FOLDER DRYWOOD
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=tests/compat/common.sh
source common.sh

"$3" info "$1/tiny.dw" --verify >/dev/null
diff "$1/results.txt" <(results "$1" "$2")
still_has <(sed -f changes.sed "$1/declarations.txt") <(declarations)
still_has "$1/flags.txt" <(offered_flags "$3")
