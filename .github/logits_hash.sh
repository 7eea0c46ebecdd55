#!/usr/bin/env bash
# Usage: .github/logits_hash.sh BUILD
# Quantizes a real model and prints the hash of its logits, which must be the same on every system.
set -euo pipefail
"$1/drywood" run hf:HuggingFaceTB/SmolLM2-135M-Instruct "Does dry wood burn? 木" --seed 1 \
  --max-tokens 16 --json | grep -oE '"logits_hash": ?"[0-9a-f]{16}"'
