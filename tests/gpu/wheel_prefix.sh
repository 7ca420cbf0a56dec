#!/usr/bin/env bash
# Prints a MUSTER_CUDA_PREFIX in which LibTorch, NCCL and the CUDA runtime are those of PyTorch's
# wheel, and makes it on first use.
set -euo pipefail
# shellcheck source=tools/toolchain.sh
source "$(dirname "$(readlink -f "$0")")/../../tools/toolchain.sh"

# The versions that this release of torch pins.
wheels=(torch==2.11.0 nvidia-nccl-cu13==2.28.9 nvidia-cuda-runtime==13.0.96)

cuda=$(muster_environment environment-cuda.yml)
tools=$(muster_environment tests/gpu/environment.yml)
site=$muster_cache/wheels-$(sha256sum <<<"${wheels[*]}" | cut -c1-12)
# Bazel does not watch system headers, so other contents need another path.
prefix=$site-$(sha256sum - <<<"$cuda $(<"$0")" | cut -c1-12)

exec 9>"$site.lock"
flock 9
if [[ ! -e $site/.complete ]]; then
  rm -rf "$site"
  "$tools/bin/python" -m pip install --quiet --no-deps --no-compile --only-binary=:all: \
    --root-user-action=ignore --target "$site" "${wheels[@]}" >&2
  touch "$site/.complete"
fi
if [[ ! -e $prefix/.complete ]]; then
  rm -rf "$prefix"
  mkdir -p "$prefix"/{include,lib,targets/x86_64-linux}
  ln -s "$cuda/bin" "$prefix"
  ln -s "$site" "$prefix/site-packages"
  # Hard links, since GCC resolves symbolic ones and Bazel refuses headers outside the prefix.
  cp -RLl "$cuda/targets/x86_64-linux/include" "$prefix/targets/x86_64-linux"
  # Not all of the wheel's headers: its copies of other libraries would hide the toolchain's.
  cp -RLl "$site"/torch/include/{ATen,c10,caffe2,torch} "$site/nvidia/nccl/include/nccl.h" \
    "$prefix/include"
  ln -s "$site"/torch/lib/lib{c10,c10_cuda,torch_cpu,torch_cuda}.so "$prefix/lib"
  ln -s "$site/nvidia/nccl/lib/libnccl.so.2" "$prefix/lib/libnccl.so"
  ln -s "$site/nvidia/cu13/lib/libcudart.so.13" "$prefix/lib/libcudart.so"
  touch "$prefix/.complete"
fi
echo "$prefix"
