#!/usr/bin/env bash
# Fails if one part of Muster depends on what it must not. docs/architecture.md gives the reasons.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

failed=0
forbid() {
  local path
  path=$(./bazelw query --noimplicit_deps --ui_event_filters=-info --noshow_progress \
    "somepath(kind('cc_(library|binary)', $1), $2)")
  if [[ -n $path ]]; then
    printf '%s must not depend on %s:\n%s\n' "$1" "$2" "$path"
    failed=1
  fi
}

forbid //server/... '//worker/... + @deps//:torch'
forbid //worker/... //server/...
forbid //common/... '//server/... + //worker/... + @deps//:torch'
forbid //server/core/... '@deps//:grpc + @deps//:sqlite + @deps//:arrow + //common/machine'
forbid //worker/kernels:kernels '@deps//:torch + @deps//:protobuf'
forbid //worker/job:all @deps//:grpc

# A dependency query cannot see the standard library.
if grep -rnE '#include <(thread|mutex|chrono|fstream|filesystem|absl/time/clock\.h)>' server/core; then
  echo "server/core must have no thread, clock or file"
  failed=1
fi
exit "$failed"
