#!/usr/bin/env bash
# Trains job.yaml at three sites that share no folder and open no port, and then removes all that
# it made. Arguments go to `muster submit`. Run it as: ./bazelw run //examples:sites
set -euo pipefail

bin=$PWD/bin
digits=$PWD/external/deps/digits.csv.gz
folder=$(mktemp -d -t muster-sites-XXXXXX)
daemons=()

clean_up() {
  local status=$?
  # The coordinator goes last, so that the sites can take their leave.
  for pid in "${daemons[@]}"; do
    kill "$pid" 2>/dev/null || true
    wait "$pid" || true
  done
  ((status == 0)) || tail -n 5 "$folder"/*/log >&2
  rm -rf "$folder"
}
trap clean_up EXIT

# Starts the site $1 with the rows whose label is one of the digits in $2.
start_site() {
  mkdir -m 700 "$folder/$1"
  cd "$folder/$1"
  gzip -dc "$digits" | grep ",[$2]\$" >digits.csv
  echo "Site $1 has $(wc -l <digits.csv) rows, of the digits $2."
  TMPDIR=$PWD "$bin/muster-worker" --coordinator "$address" --name "$1" --devices cpu --threads 1 \
    --private-data digits=digits.csv --listen none &>log &
  daemons=("$!" "${daemons[@]}")
}

hub=$folder/hub
mkdir -m 700 "$hub"
cp examples/sites/job.yaml "$hub"
touch "$hub/log"
"$bin/muster-coordinator" --listen 127.0.0.1:0 --state-dir "$hub/state" &>"$hub/log" &
daemons=("$!")
until address=$(grep -o -m 1 'listening on .*' "$hub/log"); do
  kill -0 "${daemons[0]}"
  sleep 0.05
done
address=${address#listening on }

start_site north 0-4
start_site south 5-7
start_site west 8-9

cd "$hub"
"$bin/muster" submit job.yaml --coordinator "$address" --wait "$@"
accuracy=$(tail -n 1 runs/sites/validation.jsonl | grep -o '"accuracy":[0-9.]*')
echo "Accuracy on the rows that the sites held out: ${accuracy#*:}"
