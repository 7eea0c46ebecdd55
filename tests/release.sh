#!/usr/bin/env bash
# The checks that are too slow for .ci/run. Run that first, since these use its build, and commit,
# since the last three build the last commit.
# Usage: tests/release.sh [CHECK...]    By default all run; a failed one does not stop the others.
# Needs Debian on x86-64, micromamba and the network.
set -euo pipefail
cd "$(dirname "$0")/.."
checks=(emulated asan tsan newest clients windows macos workflow bindings fetch vcpkg)

# Usage: conda_tool NAME    Installs conda-forge's package of that name in build/NAME.
conda_tool() { [[ -d build/$1 ]] || micromamba create -q -y -p "$PWD/build/$1" -c conda-forge "$1"; }

run_suites() { ctest --output-on-failure --no-tests=error -j "$(nproc)" --test-dir "$@"; }

check_emulated() {
  cmake/install-packages.sh emulate
  tests/emulated.sh build "$model"
}

check_asan() {
  cmake --preset asan -DDRYWOOD_TEST_VENV="$PWD/build/client-venv" # The plain tests have made it.
  cmake --build --preset asan
  run_suites build/asan \
    -E '^(package_.*|host_headers|grammar_data_sets|serve_(venv|openai|clients|nginx|packet_loss|faults))$'
}

check_tsan() {
  local suites=(base engine health store router)
  local names=${suites[*]}
  cmake --preset tsan
  cmake --build --preset tsan --target "${suites[@]/#/test_}"
  # Its runtime cannot cope with the address randomisation of newer kernels.
  export -f run_suites
  setarch "$(uname -m)" --addr-no-randomize bash -c 'run_suites "$@"' - build/tsan -R "^(${names// /|})$"
}

check_newest() { tests/newest.sh; }
check_clients() { tests/cli/serve/slow_clients.sh build; }
check_windows() { tests/windows.sh build "$model"; }
check_macos() { tests/macos.sh build; }
check_workflow() { conda_tool actionlint && build/actionlint/bin/actionlint; }
check_fetch() { tests/package/subproject.sh build fetch; }

check_bindings() {
  cmake/install-packages.sh mono
  tests/package/bindings.sh build
}

check_vcpkg() {
  cmake/install-packages.sh vcpkg
  conda_tool vcpkg
  PATH=$PATH:$PWD/build/vcpkg/bin tests/package/vcpkg.sh build
}

for check in "$@"; do
  [[ " ${checks[*]} " == *" $check "* ]] && continue
  echo "There is no check named $check. They are: ${checks[*]}" >&2
  exit 2
done
(($# == 0)) || checks=("$@")
if [[ ! -x build/tests/make_tiny_model ]]; then
  echo "Run .ci/run first" >&2
  exit 2
fi

DRYWOOD_TEST_MODEL=${DRYWOOD_TEST_MODEL:-$(build/drywood pull HuggingFaceTB/SmolLM2-135M-Instruct)}
export DRYWOOD_TEST_MODEL
model=$(build/drywood info "$DRYWOOD_TEST_MODEL" --path --json |
  python3 -c 'import json, sys; print(json.load(sys.stdin)["path"])')

failed=()
for check in "${checks[@]}"; do
  printf '\n== %s (at %d s)\n' "$check" "$SECONDS"
  # Inside a condition, a failed command would not end the function.
  set +e
  (
    set -e
    "check_$check"
  )
  status=$?
  set -e
  ((status == 0)) || failed+=("$check")
done
if ((${#failed[@]} > 0)); then
  echo "Failed: ${failed[*]}" >&2
  exit 1
fi
echo "Passed in $SECONDS s: ${checks[*]}"
