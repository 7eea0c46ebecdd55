#!/usr/bin/env bash
# Usage: check_symbols.sh ARCHIVE x86_64|aarch64
# Code built for one instruction set must export only names that hold that set's name. Any other
# symbol, an inline function above all, might be chosen by the linker for callers on older CPUs.
set -euo pipefail
symbols=$(nm --print-file-name --defined-only --extern-only --demangle "$1")
status=0
check() {
  local exported
  exported=$(grep -F ":$1.cpp.o:" <<<"$symbols" | cut -d' ' -f3-)
  if grep -vE "$2|^(__odr_asan|DW\.ref\.|typeinfo |__clang_call_terminate)" <<<"$exported"; then
    echo "$1.cpp exports the symbols above" >&2
    status=1
  fi
}
if [[ $2 == aarch64 ]]; then
  sets=(neon neon_dot)
  fitting_sets=(neon neon_dot)
  check neon_i8mm '^drywood::kernels::neon_i8mm_matmul\('
else
  sets=(avx2 avx_vnni avx512_vnni)
  fitting_sets=(avx2 avx512)
  check amx '^drywood::kernels::amx_matmul\('
  check dense_avx2 'multiply_dense_avx2|drywood_eigen_avx2::'
  check dense_avx512 'multiply_dense_avx512|drywood_eigen_avx512::'
fi
for set in "${sets[@]}"; do check "$set" "^drywood::kernels::${set}_kernels\$"; done
for set in "${fitting_sets[@]}"; do check "fitting_$set" "^drywood::kernels::${set}_fitting\$"; done
exit "$status"
