#!/usr/bin/env bash
# Uses the server's page in headless Chromium, on tiny models. It needs a build with the tests.
# Usage: tests/cli/serve/browser.sh BUILD_FOLDER [UNITTEST_OPTION...]
set -euo pipefail
build=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")"

../../../cmake/install-packages.sh browser
python=${DRYWOOD_TEST_PYTHON:-$build/browser-venv/bin/python}
[[ -x $python ]] || python3 -m venv "$build/browser-venv"
"$python" -m pip install --quiet playwright==1.66.1  # It drives the system's Chromium.

export DRYWOOD=$build/drywood MAKE_TINY_MODEL=$build/tests/make_tiny_model no_proxy=127.0.0.1
PYTHONPATH=..:../../redis "$python" -B -m unittest -v "$@" browser
