#!/usr/bin/env bash
# Bazel starts this at the root of the runfiles, where `tests` can be imported.
export PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=$PWD
exec "$(readlink -f external/deps/bin/python)" "$@"
