#!/usr/bin/env bash
# Usage: tests/compat/freeze.sh RELEASE BUILD
# Keeps in a new folder today's examples, declarations, flags, C symbols and Python calls, with tiny
# models, stored pages and snapshots. The tests must have run, since they install Python's packages.
set -euo pipefail
build=$(realpath "${2:?usage: $0 RELEASE BUILD}")
cd "$(dirname "$0")"
# shellcheck source=tests/compat/common.sh
source common.sh
source=$(mktemp -d)
trap 'rm -r "$source"' EXIT

mkdir -p "$1/include/drywood"
cp ../../examples/{hello,hosts}/*.cpp ../kernels/probe.cpp ../../examples/c/order.c calls.py "$1"
cp ../../include/drywood/drywood.h "$1/include/drywood"
"$build/tests/make_tiny_model" "$source/plain"
# A size that mixes widths.
"$build/drywood" quantize "$source/plain" "$1/tiny.dw" --effort calibrated --text-tokens 512 --size 150K
"$build/tests/kernels/probe" "$1/tiny.dw" 40 write "$1/saved"
results "$1" "$build"/examples/{hello,hosts} "$build/tests/kernels" >"$1/results.txt"
offered_flags "$build/drywood" >"$1/flags.txt"
declarations >"$1/declarations.txt"

# With default options, these are of format version 2, and the first has a draft head.
for model in deep:default bert:embedder; do
  "$build/tests/make_tiny_model" "$source/$model" "${model%:*}"
  "$build/drywood" quantize "$source/$model" "$1/${model#*:}.dw"
done
python=$build/client-venv/bin/python
PYTHONPATH=$build/python "$python" -B calls.py "$1" write >/dev/null
binding_results "$1" "$build" "$python" >"$1/binding_results.txt"
c_symbols >"$1/c_symbols.txt"
python_names "$build" "$python" >"$1/python_names.txt"
