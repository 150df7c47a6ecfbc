#!/usr/bin/env bash
# Checks load_quantized against the formats' own writers, on the CPU.
#
#   run.sh VENV [pytest arguments]   VENV is made if need be, from $PYTHON or python3
set -euo pipefail
venv=$(realpath -m -- "${1:?usage: run.sh VENV [pytest arguments]}")
shift
cd "$(dirname -- "${BASH_SOURCE[0]}")/../../.."
python=$venv/bin/python
here=tests/checkpoints/real_writers

if [[ ! -f $venv/installed ]]; then
  "${PYTHON:-python3}" -m venv "$venv"
  "$python" -m pip install --quiet "pip>=25.1" setuptools wheel
  "$python" -m pip install --quiet --group writers
  "$python" -m pip install --quiet \
    amd-quark==0.13 auto-round==0.16.1 bitsandbytes==0.51.0 nvidia-modelopt==0.49.0
  # Their requirements cannot all be met at once, and only their packing code is needed.
  "$python" -m pip install --quiet --no-deps --only-binary auto-gptq --no-build-isolation \
    auto-gptq==0.7.1 autoawq==0.2.9 gptqmodel==7.7.0
  # Later releases of compressed-tensors no longer write act-order.
  "$python" -m pip install --quiet --no-deps --target "$venv/older" compressed-tensors==0.12.2
  touch "$venv/installed"
fi

export JAXGEMM_REAL_WRITERS=1 HF_HUB_OFFLINE=1 JAX_PLATFORMS=cpu
PYTHONPATH=. "$python" -m pytest "$here" "$@"
PYTHONPATH=.:$venv/older "$python" -m pytest "$here/test_compressed_tensors_writer.py" "$@"
