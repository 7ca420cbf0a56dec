#!/usr/bin/env bash
# Makes the Debian 12 that the tests build the image on, so that they need no registry. Needs root.
set -euo pipefail

# tests/deploy/image.py looks here.
base=/var/cache/muster/debian-12.tar
[[ -e $base ]] && exit
mkdir -p "$(dirname "$base")"
scratch=$(mktemp -d "$base.XXXXXX")
trap 'rm -rf --one-file-system "$scratch"' EXIT
# In a mount namespace, a debootstrap that is interrupted leaves nothing mounted.
unshare --mount debootstrap --variant=minbase bookworm "$scratch/root" >/dev/null
tar -cf "$scratch/base.tar" -C "$scratch/root" --exclude='./var/cache/apt/archives/*.deb' \
  --exclude='./dev/*' .
mv "$scratch/base.tar" "$base"
