#!/usr/bin/env bash
# Runs tests under ThreadSanitizer ("thread"), or under ASan and UBSan ("address").
# Usage: tools/sanitize.sh thread|address [TEST_TARGET | BAZEL_FLAG]...
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

# For each fault of the canary, its report holds its name.
case ${1:-} in
  thread) config=tsan faults=(data-race lock-order-inversion) ;;
  address) config=sanitize faults=(heap-buffer-overflow ubsan_handle_add_overflow) ;;
  *)
    echo "usage: $0 thread|address [TEST_TARGET | BAZEL_FLAG]..." >&2
    exit 2
    ;;
esac
shift

# As for a daemon, neither the canary's output nor its exit status counts.
canary() {
  tests/sanitizers/fail_on_report.sh bash -c '"$@" &>/dev/null || true' - \
    bazel-bin/tests/sanitizers/canary "$@"
}
./bazelw build --config=$config //tests/sanitizers:canary
canary
for fault in "${faults[@]}"; do
  if report=$(canary "$fault") || [[ ${report// /-} != *"$fault"* ]]; then
    echo "--config=$config does not report a planted $fault" >&2
    exit 1
  fi
done

run() { ./bazelw test --config=$config --local_test_jobs=1 "$@"; }
if (($# > 0)); then
  run "$@"
  exit
fi

# Cases that between them start each kind of thread and end each kind of call.
cases=(
  two_devices sigterm newcomer_copies outage_test steering_and pause_holds fetch_gives two_live
  unequal_devices grpc_logs background_merge sixteen across_devices pauses_updates
  joins_and_departures balancing_goes_on pooled_files one_of_two long_log every_route own_part
)
printf -v selection ' or %s' "${cases[@]}"
run //server/{ordering,relay,output}:test //worker/{daemon,job}:test
run --test_arg=-k --test_arg="${selection# or }" \
  //tests:{fault,outage,service,steering,sharded_fault,averaging,averaging_fault}_test \
  //tests:{exported,ordering_fault,sites}_test //tests/storage:s3_fault_test \
  //tests/watching:{http,metrics}_test
