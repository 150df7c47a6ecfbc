#!/usr/bin/env bash
# Checks examples/generate.py against transformers on the CPU, and prints the differences.
# It downloads SmolLM2-135M-Instruct (270 MB) from Hugging Face.
#
#   run.sh VENV [pytest arguments]   VENV is made if need be, from $PYTHON or python3
set -euo pipefail
venv=$(realpath -m -- "${1:?usage: run.sh VENV [pytest arguments]}")
shift
cd "$(dirname -- "${BASH_SOURCE[0]}")/../.."
python=$venv/bin/python

if ! "$python" -c 'import hypothesis, jax, pytest, torch, transformers' 2>/dev/null; then
  "${PYTHON:-python3}" -m venv "$venv"
  "$python" -m pip install --quiet "pip>=25.1"
  "$python" -m pip install --quiet --group pretrained
fi

JAXGEMM_PRETRAINED=1 JAX_PLATFORMS=cpu PYTHONPATH=.:examples \
  "$python" -m pytest tests/pretrained -rP "$@"
