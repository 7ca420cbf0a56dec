#!/usr/bin/env bash
# Runs a command, and fails if a sanitizer reports on any process that it starts. Reports go to
# files, since a test kills its daemons and reads neither their output nor their exit status.
set -uo pipefail
here=$(dirname "$(readlink -f "$0")")
reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT

# GCC's UBSan has no log file when it runs beside ASan, so it aborts, and ASan reports the abort.
export UBSAN_OPTIONS="print_stacktrace=1 abort_on_error=1 log_path=$reports/report"
export ASAN_OPTIONS="handle_abort=1 log_path=$reports/report"
export LSAN_OPTIONS="suppressions=$here/leak_suppressions.txt print_suppressions=0"
export TSAN_OPTIONS="suppressions=$here/thread_suppressions.txt second_deadlock_stack=1
  atexit_sleep_ms=0 log_path=$reports/report"

"$@"
status=$?
if compgen -G "$reports/*" >/dev/null; then
  tail -v -n +1 "$reports"/*
  exit 1
fi
exit "$status"
