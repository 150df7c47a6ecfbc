#!/usr/bin/env bash
# Installs jaxgemm if need be and runs the tests. Arguments go to pytest, in the checkout's root.
set -euo pipefail
source "$(dirname -- "${BASH_SOURCE[0]}")/setup.sh"

cd "$root"
"$python" -c 'import jax, sys; print("jax", jax.__version__, "on Python", sys.version.split()[0])'
# The workers share one GPU.
export XLA_PYTHON_CLIENT_PREALLOCATE=false
exec "$python" -m pytest --numprocesses=auto --maxprocesses=4 "$@"
