#!/usr/bin/env bash
# Usage: check_headers.sh COMPILER
# Each public header compiles alone, with strict warnings and without exceptions or RTTI.
set -euo pipefail
cd "$(dirname "$0")/../../include"
for header in drywood/*.hpp; do
  "$1" -std=c++20 -I. -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror -fno-exceptions \
    -fno-rtti -fsyntax-only -x c++ - <<<"#include <$header>"
done
