#!/usr/bin/env bash
# run.sh [--newest] [NAME...]: trains tiny stock architectures, and compares them with PyTorch.
# --newest exports with the newest PyTorch that pip finds, in place of the workers' own release.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."
./bazelw build //:programs
# shellcheck source=tools/toolchain.sh
source tools/toolchain.sh

if [[ ${1:-} == --newest ]]; then
  shift
  prefix=$muster_cache/newest-torch
  python -m venv "$prefix"
  "$prefix/bin/pip" install --quiet --upgrade torch torchvision timm transformers safetensors
else
  prefix=$(muster_environment tests/zoo/environment.yml)
fi
MUSTER_BIN=bazel-bin/bin PYTHONPATH=.:python PYTHONDONTWRITEBYTECODE=1 \
  exec "$prefix/bin/python" -m tests.zoo.zoo "$@"
