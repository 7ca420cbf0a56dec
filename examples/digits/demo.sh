#!/bin/sh
# Trains job.yaml with a coordinator and two workers, in a new folder. Arguments go to
# `muster train`. Run it as ./bazelw run //:demo, or as an installation's share/muster/demo/run.
set -eu

demo=$(dirname "$(readlink -f "$0")")
folder=$(mktemp -d -t muster-demo-XXXXXX)
cp "$demo/job.yaml" "$demo/digits.csv.gz" "$folder"
cd "$folder"
echo "In $folder: muster train job.yaml --workers 2 $*"
exec "$demo/../../../bin/muster" train job.yaml --workers 2 "$@"
