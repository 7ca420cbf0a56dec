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

umask 077
mkdir -- "$folder"
cd -- "$folder"

certify() {
  name=$1
  shift
  openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$name.key"
  openssl req -x509 -config /dev/null -key "$name.key" -subj "/CN=muster-$name" -days 825 \
    -addext subjectKeyIdentifier=hash -out "$name.crt" "$@"
}

sign() {
  certify "$1" -CA ca.crt -CAkey ca.key -addext authorityKeyIdentifier=keyid \
    -addext basicConstraints=critical,CA:FALSE -addext "subjectAltName=$2"
}

certify ca -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign
sign coordinator "$names"
# With a name of its own, no worker can pose as the coordinator.
sign worker DNS:muster-worker
sign client DNS:muster-client

for role in reader operator worker; do
  openssl rand -hex 32 >"$role.token"
  echo "$role:$(cat "$role.token")" >>tokens
done
