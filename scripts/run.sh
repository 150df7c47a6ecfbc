#!/usr/bin/env bash
# Installs jaxgemm if need be, runs one verified product and prints its kernel and speed.
set -euo pipefail
source "$(dirname -- "${BASH_SOURCE[0]}")/setup.sh"

exec "$python" "$root/examples/first_run.py"
