#!/usr/bin/env bash
# Usage: tests/compat/freeze.sh RELEASE BUILD
# Keeps today's examples, declarations and flags, a tiny model, stored pages and snapshots in a new folder.
set -euo pipefail
build=$(realpath "${2:?usage: $0 RELEASE BUILD}")
cd "$(dirname "$0")"
# shellcheck source=tests/compat/common.sh
source common.sh
source=$(mktemp -d)
trap 'rm -r "$source"' EXIT

mkdir "$1"
cp ../../examples/{hello,hosts}/*.cpp ../kernels/probe.cpp "$1"
"$build/tests/make_tiny_model" "$source"
# A size that mixes widths.
"$build/drywood" quantize "$source" "$1/tiny.dw" --effort calibrated --text-tokens 512 --size 150K
"$build/tests/kernels/probe" "$1/tiny.dw" 40 write "$1/saved"
results "$1" "$build"/examples/{hello,hosts} "$build/tests/kernels" >"$1/results.txt"
offered_flags "$build/drywood" >"$1/flags.txt"
declarations >"$1/declarations.txt"
