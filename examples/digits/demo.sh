#!/usr/bin/env bash
# Trains job.yaml with a coordinator and two workers, in a new folder. Arguments go to
# `muster train`. Run it as: ./bazelw run //:demo
set -euo pipefail

folder=$(mktemp -d -t muster-demo-XXXXXX)
cp examples/digits/job.yaml external/deps/digits.csv.gz "$folder"
muster=$PWD/bin/muster
cd "$folder"
echo "In $folder: muster train job.yaml --workers 2 $*"
exec "$muster" train job.yaml --workers 2 "$@"
