#!/usr/bin/env bash
# Runs agent frameworks, lm-evaluation-harness and Chromium against a server with the default file
# of Granite 4 350M. It downloads that model and several gigabytes of Python packages.
# Usage: tests/cli/serve/slow_clients.sh BUILD_FOLDER
set -euo pipefail
build=$(cd "$1" && pwd)
cd "$(dirname "$0")"

./browser.sh "$build"  # This also installs Chromium.
python=${DRYWOOD_TEST_PYTHON:-$build/frameworks-venv/bin/python}
[[ -x $python ]] || python3 -m venv "$build/frameworks-venv"
"$python" -m pip install --quiet --requirement slow_requirements.txt

export DRYWOOD=$build/drywood DRYWOOD_TOOL_AGENT=$build/examples/hosts/tool_agent
DRYWOOD_TEST_FLOAT_MODEL=$("$DRYWOOD" pull ibm-granite/granite-4.0-350m)
export DRYWOOD_TEST_FLOAT_MODEL DRYWOOD_TEST_TOOL_MODEL=$build/granite.dw
[[ -f $DRYWOOD_TEST_TOOL_MODEL ]] ||
  "$DRYWOOD" quantize "$DRYWOOD_TEST_FLOAT_MODEL" "$DRYWOOD_TEST_TOOL_MODEL"

# No client may report to anyone.
export LANGSMITH_TRACING=false OPENAI_AGENTS_DISABLE_TRACING=1 HF_HUB_DISABLE_TELEMETRY=1
export HF_HUB_OFFLINE=1 HF_DATASETS_OFFLINE=1 no_proxy=127.0.0.1
PYTHONPATH=..:../../redis "$python" -B -m unittest -v test_clients.Tasks slow_clients
