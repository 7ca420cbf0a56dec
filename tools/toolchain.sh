# shellcheck shell=bash
# Source this file to install and enter the pinned toolchain.

muster_root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
muster_cache=${MUSTER_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/muster}

# Installs the conda environment that the file $1 describes, once, and prints its prefix.
muster_environment() {
  local spec=$muster_root/$1 prefix
  # Bazel does not watch system headers, so each version of a spec gets its own prefix.
  prefix=$muster_cache/env-$(sha256sum <"$spec" | cut -c1-12)
  if [[ ! -e $prefix/.complete ]]; then
    mkdir -p "$muster_cache"
    (
      flock 9
      [[ -e $prefix/.complete ]] || muster_create "$spec" "$prefix"
    ) 9>"$prefix.lock" >&2 || return
  fi
  echo "$prefix"
}

muster_create() {
  local spec=$1 prefix=$2 create
  if command -v micromamba >/dev/null; then
    create=(micromamba create --yes --quiet)
  elif command -v mamba >/dev/null; then
    create=(mamba env create --yes --quiet)
  elif command -v conda >/dev/null; then
    create=(conda env create --yes --quiet)
  else
    echo "Muster installs its toolchain with micromamba, mamba or conda, and none is on PATH."
    echo "micromamba is one file and needs no root: see"
    echo "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
    return 1
  fi
  echo "Installing $(basename "$spec") into $prefix. This happens once and takes some minutes."
  rm -rf "$prefix"
  # The override lets the CUDA packages install on a machine without a driver.
  CONDA_OVERRIDE_CUDA=13.0 "${create[@]}" --prefix "$prefix" --file "$spec" &&
    touch "$prefix/.complete"
}

CONDA_PREFIX=$(muster_environment environment.yml) || return
export CONDA_PREFIX JAVA_HOME=$CONDA_PREFIX/lib/jvm PATH=$CONDA_PREFIX/bin:$PATH
