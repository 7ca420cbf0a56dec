#!/usr/bin/env bash
# Copies the three programs into DIR/bin. Run it as: ./bazelw run //:install -- DIR
set -euo pipefail

if [[ $# -ne 1 || $1 == -* ]]; then
  echo "usage: ./bazelw run //:install -- DIR" >&2
  exit 2
fi
programs=$PWD/bin
cd "${BUILD_WORKING_DIRECTORY:-.}"
install -D -m 755 -t "$1/bin" "$programs"/{muster,muster-coordinator,muster-worker}
echo "Installed muster, muster-coordinator and muster-worker in $(realpath "$1/bin")"
