#!/usr/bin/env bash
# Runs the README's Python beside the newest PyTorch, after installing Muster from its wheel, and
# again from a git URL of the last commit. It downloads some GiB, so .ci/run leaves it out.
#   tests/deploy/check_wheel.sh [PYTHON]
set -euo pipefail
python=$(command -v "${1:-python3}")
root=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH MUSTER_PYTHON

# shellcheck disable=SC2016 # The backquotes are Markdown's.
awk '/^```$/ && inside { exit } inside; /^```python$/ { inside = 1 }' "$root/README.md" >readme.py

pip() { venv/bin/pip --disable-pip-version-check --no-cache-dir "$@"; }
torch_files() {
  find venv/lib/*/site-packages/torch -type f ! -name '*.pyc' -printf '%i %s %T@ %p\n' | sort
}

check() {
  local start=$SECONDS
  pip install --quiet "$1"
  echo "Installed $1 in $((SECONDS - start)) s."
  if pip freeze | sort | comm -13 - packages | grep . || ! torch_files | cmp - files; then
    echo "pip has changed PyTorch or the packages above." >&2
    exit 1
  fi
  # Neither the toolchain nor another installation is in reach.
  local bare=(env -i "HOME=$scratch" "PATH=$scratch/venv/bin")
  "${bare[@]}" muster --version
  "${bare[@]}" python readme.py >printed
  tail -1 printed | awk '{ print "The model says", $1; ok = $1 > 3.5 && $1 < 4.5 } END { exit !ok }'
  pip uninstall --quiet --yes muster
  rm -rf runs
}

"$python" -m venv venv
pip install --quiet --no-compile torch
pip freeze | sort >packages
torch_files >files
echo "$(venv/bin/python --version) with $(grep '^torch==' packages)"

(cd "$root" && ./bazelw run //:wheel -- "$scratch/dist")
du -m dist/*.whl
check dist/*.whl
check "git+file://$root@$(git -C "$root" rev-parse HEAD)"
echo "Passed."
