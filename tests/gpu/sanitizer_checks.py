"""The kernels' tests under one of compute-sanitizer's tools. Arguments: TOOL DEVICE FOLDER."""

from __future__ import annotations

import re
import shutil
import subprocess
from pathlib import Path

from tests.gpu import outcome
from tests.harness.cluster import BIN


def main(tool: str, device: str, _: Path) -> None:
    name = "compute-sanitizer"
    program = shutil.which(name) or shutil.which(name, path="/usr/local/cuda/bin")
    if program is None:
        outcome.skip(f"{name} is not on PATH")
    tests = [str(BIN / "cuda_kernels_test"), "--gtest_filter=BareBuffers.*"]
    result = subprocess.run(
        [program, "--tool", tool, "--error-exitcode", "1", *tests],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    print(result.stdout)
    if device == "cpu":
        outcome.skip("no GPU")
    if "Device not supported" in result.stdout:
        outcome.skip(f"{name} does not support this device")
    result.check_returncode()
    # Its status alone would also pass a program that never ran, and races that it calls warnings.
    passed = re.search(r"PASSED +\] ([1-9]\d*) test", result.stdout)
    clean = re.search(r"SUMMARY: (0 (errors|hazards).*)", result.stdout)
    if not passed or not clean:
        raise AssertionError("no test passed" if clean else "the summary is not clean")
    outcome.show(f"{passed[1]} passed, {clean[1]}")


if __name__ == "__main__":
    outcome.run_check(main)
