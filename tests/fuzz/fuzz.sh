#!/usr/bin/env bash
# Usage: tests/fuzz/fuzz.sh TARGET [SECONDS]
# TARGET is safetensors, dw, gguf, tokenizer, jinja, page, snapshot, schema, regex, grammar or turn.
# Fuzzes one reader under ASan and UBSan; it needs clang and its runtime (libclang-rt-dev).
# An input that fails lands in tests/fuzz/findings, which the tests replay: commit it with its fix.
set -euo pipefail
target=${1:?name a target} seconds=${2:-600}
cd "$(dirname "$0")/../.."

if [[ ! -f build/fuzz/build.ninja ]]; then cmake --preset fuzz; fi
cmake --build build/fuzz --target fuzzer
mkdir -p "build/fuzz/corpus/$target"
cd tests
exec ../build/fuzz/tests/fuzz/fuzzer -max_total_time="$seconds" -rss_limit_mb=2048 -timeout=120 \
  -print_final_stats=1 -artifact_prefix="fuzz/findings/$target-" "../build/fuzz/corpus/$target"
