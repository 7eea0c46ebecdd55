#!/usr/bin/env bash
# Usage: check_bindings.sh RELEASE BUILD PYTHON
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=tests/compat/common.sh
source common.sh

diff "$1/binding_results.txt" <(binding_results "$@")
still_has "$1/c_symbols.txt" <(c_symbols)
still_has "$1/python_names.txt" <(python_names "$2" "$3")
