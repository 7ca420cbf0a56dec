#!/usr/bin/env bash
# Bazel starts this at the root of the runfiles, where `tests` and `muster` can be imported.
export PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=$PWD:$PWD/python
exec "$(readlink -f external/deps/bin/python)" "$@"
