#!/usr/bin/env bash
# Runs every linter. With --format, only rewrites the files in the project's format.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=tools/toolchain.sh
source tools/toolchain.sh
linters=$(muster_environment environment-lint.yml)/bin

# Runs the command after "--" on the project's files that match the patterns before it.
on_files() {
  local patterns=()
  while [[ $1 != -- ]]; do
    patterns+=("$1")
    shift
  done
  git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}" |
    xargs -0 "$linters/$2" "${@:3}"
}
cpp=('*.h' '*.cc' '*.cu' '*.inc')
starlark=('*BUILD' '*BUILD.bazel' '*.bzl' WORKSPACE)

if [[ ${1:-} == --format ]]; then
  on_files "${cpp[@]}" -- clang-format -i
  on_files "${starlark[@]}" -- buildifier
  "$linters/buf" format --write proto
  "$linters/ruff" format --quiet
  exit
fi

on_files "${cpp[@]}" -- clang-format --dry-run --Werror
# The build is offline, so it uses the rules built into Bazel instead of loading them.
on_files "${starlark[@]}" -- buildifier -mode=check -lint=warn \
  -warnings=-native-cc-binary,-native-cc-common,-native-cc-info,-native-cc-library,-native-cc-test,-native-cc-toolchain,-native-cc-toolchain-suite,-native-py,-native-sh-binary,-native-sh-test
on_files '*.sh' bazelw .ci/run tests/gpu/run -- shellcheck --external-sources
"$linters/buf" format --diff --exit-code proto
"$linters/buf" lint proto
"$linters/ruff" format --check --quiet
"$linters/ruff" check --quiet
on_files '*.py' ':!*_test.py' -- mypy --python-executable "$CONDA_PREFIX/bin/python" \
  --cache-dir "$muster_cache/mypy"
tidy=(--config=tidy --define=clang_tidy="$linters/clang-tidy")
./bazelw build "${tidy[@]}" //...
./bazelw build "${tidy[@]}" --config=cuda \
  //worker/device/cuda //worker/kernels/cuda:cuda_kernels_test //tests/benchmarks:cuda_kernels_benchmark
