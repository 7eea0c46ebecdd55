#!/usr/bin/env bash
# Makes a virtual environment with the official clients and what the Python package needs,
# unless it is up to date.
# Usage: make_venv.sh PYTHON FOLDER
set -euo pipefail
requirements=$(dirname "$0")/requirements.txt

cmp -s "$requirements" "$2/requirements.txt" && exit
"$1" -m venv "$2"
"$2/bin/python" -m pip install --quiet --no-compile --requirement "$requirements"
cp "$requirements" "$2/"
