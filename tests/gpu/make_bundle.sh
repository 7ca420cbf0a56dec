#!/usr/bin/env bash
# Makes dist/muster-gpu-checks.tar.xz, for a GPU host that has PyTorch's wheel and no toolchain.
# Arguments go to Bazel. See docs/development.md.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."
# shellcheck source=tools/toolchain.sh
source tools/toolchain.sh

name=muster-gpu-checks
limit_mib=60
# Within site-packages, which `run` links into the bundle as wheel/.
wheel_folders=(torch/lib nvidia/nccl/lib nvidia/cu13/lib)

tools=$(muster_environment tests/gpu/environment.yml)
MUSTER_CUDA_PREFIX=$(tests/gpu/wheel_prefix.sh)
export MUSTER_CUDA_PREFIX PATH=$tools/bin:$PATH
./bazelw build --config=cuda "$@" //:programs //tests/harness:faulty_worker \
  //worker/comm:collective_test //worker/kernels/cuda:cuda_kernels_test \
  //tests/benchmarks:cuda_kernels_benchmark

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
bundle=$scratch/$name
mkdir -p "$bundle"/{bin,lib} dist

in_wheel() {
  local folder
  for folder in "${wheel_folders[@]}"; do
    [[ ! -e $MUSTER_CUDA_PREFIX/site-packages/$folder/$1 ]] || return 0
  done
  return 1
}

# Copies the program or library $1 into the folder $2, and the libraries that it needs into lib/.
bring() {
  local libraries library
  install -s --strip-program=x86_64-conda-linux-gnu-strip "$1" "$bundle/$2"
  libraries=$(patchelf --print-needed "$1")
  for library in $libraries; do
    # The toolchain's lib/ has no glibc, so that stays the host's.
    if [[ -e $CONDA_PREFIX/lib/$library && ! -e $bundle/lib/$library ]] && ! in_wheel "$library"; then
      bring "$CONDA_PREFIX/lib/$library" lib
    fi
  done
}

search_path=\$ORIGIN/../lib$(printf ":\$ORIGIN/../wheel/%s" "${wheel_folders[@]}")
for program in bin/muster{,-coordinator,-worker} tests/harness/faulty_worker \
  worker/comm/collective_test worker/kernels/cuda/cuda_kernels_test \
  tests/benchmarks/cuda_kernels_benchmark; do
  bring "bazel-bin/$program" bin
  # RPATH, unlike RUNPATH, wins over whatever the host has in LD_LIBRARY_PATH.
  patchelf --force-rpath --set-rpath "$search_path" "$bundle/bin/${program##*/}"
done

cp tests/gpu/run "$bundle"
cp --parents tests/{gpu,harness,benchmarks}/*.py examples/convnet/model.py "$bundle"
(cd python && cp --parents muster/*.py "$bundle")
ln -s ../../bin/faulty_worker "$bundle/tests/harness"
# Without these, any packages of the same names on the host would be found first.
touch "$bundle"/{tests,examples}/__init__.py

rm -f "dist/$name.tar.xz"
tar -C "$scratch" --sort=name --owner=0 --group=0 -c "$name" | xz -T0 --x86 --lzma2 >"$scratch/archive"
bytes=$(stat -c %s "$scratch/archive")
if ((bytes >= limit_mib << 20)); then
  echo "The bundle has $bytes bytes, but must stay under $limit_mib MiB." >&2
  exit 1
fi
mv "$scratch/archive" "dist/$name.tar.xz"
echo "dist/$name.tar.xz: $bytes bytes"
