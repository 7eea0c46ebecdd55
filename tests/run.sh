#!/usr/bin/env bash
# Installs what is missing, builds the tests and runs them. Arguments go to ctest.
# Tests on real files run when these are set, and say so when they are not:
#   DRYWOOD_TEST_MODEL       the folder that `drywood pull HuggingFaceTB/SmolLM2-135M-Instruct` prints
#   DRYWOOD_TEST_TOOL_MODEL  the same for ibm-granite/granite-4.0-350m
#   DRYWOOD_TEST_DATA        published tokenizers and templates (see docs/architecture.md)
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ $OSTYPE == linux* && ! (-d /proc/self && -e /dev/pts/ptmx) ]]; then
  echo "The tests need /proc and /dev/pts, which are not mounted here" >&2
  exit 1
fi
cmake/install-packages.sh build test
cmake --preset release -DDRYWOOD_BUILD_TESTS=ON
cmake --build --preset release
for variable in DRYWOOD_TEST_MODEL DRYWOOD_TEST_TOOL_MODEL DRYWOOD_TEST_DATA; do
  [[ -n ${!variable:-} ]] || echo "$variable is not set: the tests that need it are skipped"
done
ctest --test-dir build --output-on-failure --no-tests=error \
  --parallel "$(getconf _NPROCESSORS_ONLN)" "$@"
