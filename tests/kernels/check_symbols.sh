#!/usr/bin/env bash
# Usage: check_symbols.sh ARCHIVE
# Code built for one instruction set must export only its table. Any other symbol, an inline
# function above all, might be chosen by the linker for callers that run on older CPUs.
set -euo pipefail
exported=$(nm --print-file-name --defined-only --extern-only --demangle "$1" |
  grep -F ':avx2.cpp.o:' | cut -d' ' -f3-)
grep -qx 'drywood::kernels::avx2_kernels' <<<"$exported"
if grep -vE '^(drywood::kernels::avx2_kernels|__odr_asan.*|DW\.ref\.__gxx_personality_v0)$' \
  <<<"$exported"; then
  echo "avx2.cpp exports the symbols above" >&2
  exit 1
fi
