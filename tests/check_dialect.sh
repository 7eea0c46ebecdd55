#!/usr/bin/env bash
# Spellings that cl does not know belong in lib/foundation/base/compiler.hpp. This finds those that
# clang accepts even under -Wpedantic and -Wgnu.
set -euo pipefail
cd "$(dirname "$0")/.."

status=0
# Usage: forbid PATTERN REMEDY [GREP_OPTION...]
forbid() {
  if grep -rnE --include='*.[ch]' --include='*.[ch]pp' --exclude=compiler.hpp "${@:3}" \
    "^([^/\"]|/[^/]|\"[^\"]*\")*($1)" include lib examples >&2; then
    echo "$2" >&2
    status=1
  fi
}

words='__attribute__|__builtin_|__extension__|__typeof|__restrict__|__int128|__fp16|_Float16'
words+='|__asm|\basm\b *(volatile|\()|__PRETTY_FUNCTION__|\b(gnu|clang)::|pragma +(GCC|clang)'
forbid "$words" "cl lacks the spellings above; use lib/foundation/base/compiler.hpp" \
  --exclude=drywood.h
forbid '__(x86_64|aarch64)__' "cl does not define these; use DRYWOOD_X86_64 or DRYWOOD_ARM64" \
  --exclude='posix_*'
forbid '\b(ssize_t|M_PI|strcasecmp)\b' "Microsoft's library lacks the names above" \
  --exclude='posix_*' --exclude=http_session.cpp
exit "$status"
