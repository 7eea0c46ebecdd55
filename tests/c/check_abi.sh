#!/usr/bin/env bash
# Usage: check_abi.sh C_COMPILER LIBRARY
# drywood.h is strict C99 and agrees with abi.txt. The shared library exports those functions and
# nothing else, has its soname, and needs only the C and C++ runtimes.
set -euo pipefail
cd "$(dirname "$0")"
header=../../include/drywood/drywood.h

"$1" -std=c99 -pedantic-errors -Wall -Wextra -Wstrict-prototypes -Werror -fsyntax-only \
  '-DHOLD(name,value)=extern char held[name == value ? 1 : -1]' -include "$header" -x c abi.txt

functions() { grep -oE '\bdrywood_[a-z_]+\(' "$1" | tr -d '(' | sort -u; }
constants() { grep -oE 'DRYWOOD_(OK|ERROR_|EVENT_)[A-Z_]*' "$1" | sort -u; }
diff <(constants abi.txt) <(constants "$header")
diff <(functions abi.txt) <(functions "$header")
diff <(functions abi.txt) <(nm --dynamic --defined-only --format=just-symbols "$2" | sort)

dynamic=$(readelf --dynamic "$2")
grep -F 'soname: [libdrywood_shared.so.1]' <<<"$dynamic"
runtimes='lib(c|m|pthread|gcc_s|stdc\+\+|c\+\+|c\+\+abi|unwind|asan|ubsan)\.so|ld-linux'
if grep -E 'NEEDED|R(UN)?PATH' <<<"$dynamic" | grep -vE "\[($runtimes)"; then
  echo "the library needs more than the runtimes" >&2
  exit 1
fi
