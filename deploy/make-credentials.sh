#!/bin/sh
# Makes a certificate authority, certificates and tokens for a pool, in a new folder.
set -eu

usage() {
  echo "usage: $0 NEW_DIR COORDINATOR_NAME_OR_ADDRESS..." >&2
  exit 2
}

[ $# -ge 2 ] || usage
folder=$1
shift
# The loopback names serve port forwarding, and commands on the coordinator's own machine.
names=DNS:localhost,IP:127.0.0.1
for host in "$@"; do
  case $host in
    '' | -* | *[!A-Za-z0-9.:-]*) usage ;;
    *:*:*) names=$names,IP:$host ;;
    *:*) usage ;;
    *[!0-9.]*) names=$names,DNS:$host ;;
    *) names=$names,IP:$host ;;
  esac
done

days=825
umask 077
mkdir -- "$folder"
cd -- "$folder"

request() {
  name=$1
  shift
  openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$name.key"
  openssl req -new -config /dev/null -key "$name.key" -subj "/CN=muster-$name" "$@"
}

sign() {
  request "$1" -addext basicConstraints=critical,CA:FALSE -addext "subjectAltName=$2" |
    openssl req -in /dev/stdin -config /dev/null -CA ca.crt -CAkey ca.key -days "$days" \
      -copy_extensions copy -out "$1.crt"
}

request ca -x509 -days "$days" -out ca.crt \
  -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign
sign coordinator "$names"
# With a name of its own, no worker can pose as the coordinator.
sign worker DNS:muster-worker
sign client DNS:muster-client

for role in reader operator worker; do
  openssl rand -hex 32 >"$role.token"
  echo "$role:$(cat "$role.token")" >>tokens
done
