#!/usr/bin/env bash
# From a fresh checkout to an answer: installs what is missing, builds, and runs a small model.
# Usage: examples/quickstart.sh ["PROMPT"]
set -euo pipefail

root=$(cd "$(dirname "$(readlink -f "$0")")/.." && pwd)
prompt=${*:-Why does dry wood burn better?}

"$root/cmake/install-packages.sh" build
# Only the answer goes to stdout.
(cd "$root" && cmake --preset release && cmake --build --preset release --target drywood_cli) >&2
exec "$root/build/drywood" run --max-tokens 512 -- hf:HuggingFaceTB/SmolLM2-360M-Instruct "$prompt"
