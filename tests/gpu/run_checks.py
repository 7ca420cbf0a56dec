"""Runs Muster's GPU checks, and fails if any fails or there is no GPU."""

from __future__ import annotations

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.gpu import host

REHEARSAL = "REHEARSAL on CPU devices: this says nothing about a GPU."
ENVIRONMENT = {
    "MUSTER_BIN": str(host.BUNDLE / "bin"),
    "PYTHONUNBUFFERED": "1",
    "NCCL_DEBUG": os.environ.get("NCCL_DEBUG", "WARN"),
    # cuDNN would use TF32, which the CPU's results cannot check.
    "NVIDIA_TF32_OVERRIDE": "0",
    # Nothing leaves loopback, and no fixed port is opened.
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_IB_DISABLE": "1",
    "NCCL_RAS_ENABLE": "0",
}
# Each has a time limit in seconds. With GOOGLETEST_SECONDS twice, they stay under nine minutes.
SCENARIOS = {
    "one-worker": 50,
    "two-workers": 50,
    "exported": 65,
    "sharded": 60,
    "averaging": 50,
    "ordering": 50,
    "killed-worker": 50,
    "frozen-worker": 60,
}
GOOGLETEST_SECONDS = 50
SHOWN_ON_FAILURE = 6000


@dataclass
class Check:
    name: str
    seconds: int
    command: list[str]
    # Turns the output of a command that succeeded into a verdict and its details.
    judge: Callable[[str], tuple[str, str]]


def googletest(name: str, program: str, pattern: str, may_skip: bool, scratch: Path) -> Check:
    report = scratch / f"{name}.json"

    def judge(_: str) -> tuple[str, str]:
        suites = json.loads(report.read_text())["testsuites"]
        tests = [test for suite in suites for test in suite["testsuite"]]
        skips = Counter(
            test["skipped"][0]["message"].strip().splitlines()[-1]
            for test in tests
            if test["result"] == "SKIPPED"
        )
        passed = len(tests) - skips.total()
        details = [f"{passed} passed", *(f"{n} skipped ({why})" for why, n in skips.items())]
        return "PASS" if passed else "SKIP" if may_skip else "FAIL", "; ".join(details)

    flags = [f"--gtest_filter={pattern}", f"--gtest_output=json:{report}"]
    return Check(name, GOOGLETEST_SECONDS, [f"bin/{program}", *flags], judge)


def training(scenario: str, device: str, scratch: Path) -> Check:
    (scratch / scenario).mkdir()
    module = [sys.executable, "-m", "tests.gpu.training_checks"]
    command = [*module, scenario, device, str(scratch / scenario)]
    return Check(
        scenario, SCENARIOS[scenario], command, lambda output: ("PASS", output.splitlines()[-1])
    )


def plan(rehearse: bool, scratch: Path) -> list[Check]:
    device, collectives = ("cpu", "Cpu/*") if rehearse else ("cuda:0", "Nccl/*")
    return [
        googletest("kernels", "cuda_kernels_test", "*", rehearse, scratch),
        googletest("collectives", "collective_test", collectives, False, scratch),
        *(training(scenario, device, scratch) for scenario in SCENARIOS),
    ]


def execute(check: Check, log: Path) -> int | None:
    """Returns the exit status, or None if time ran out. Leaves no process behind."""
    with log.open("w") as output:
        process = subprocess.Popen(
            check.command, stdout=output, stderr=output, cwd=host.BUNDLE, process_group=0
        )
    try:
        return process.wait(check.seconds)
    except subprocess.TimeoutExpired:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(3)
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def run(check: Check, logs: Path) -> tuple[str, str]:
    log = logs / f"{check.name}.log"
    try:
        status = execute(check, log)
        output = log.read_text(errors="replace")
        if status == 0:
            return check.judge(output)
    except (OSError, ValueError, LookupError) as error:
        return "FAIL", repr(error)
    print(output[-SHOWN_ON_FAILURE:])
    return "FAIL", f"no end in {check.seconds} s" if status is None else f"exit status {status}"


def run_all(rehearse: bool, scratch: Path, logs: Path) -> bool:
    about = [host.link_wheel(), REHEARSAL if rehearse else host.describe_gpus()]
    print(*about, sep="\n")
    os.environ.update(ENVIRONMENT, MUSTER_REQUIRE_GPU="1")
    if rehearse:
        del os.environ["MUSTER_REQUIRE_GPU"]
        os.environ["CUDA_VISIBLE_DEVICES"] = ""

    rows, failures = [], 0
    for check in plan(rehearse, scratch):
        print(f"--- {check.name}", flush=True)
        start = time.monotonic()
        verdict, details = run(check, logs)
        rows.append(f"{verdict}  {check.name:14}{time.monotonic() - start:4.0f} s  {details}")
        failures += verdict == "FAIL"
    outcome = f"FAILED: {failures} of {len(rows)} checks" if failures else "PASSED"
    print("=== Summary", *about, *rows, f"Rehearsal {outcome}" if rehearse else outcome, sep="\n")
    return failures == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run the same steps on CPU devices")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep each check's output")
    options = parser.parse_args()
    # An exception ends the check in progress too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("FAILED: terminated"))
    with tempfile.TemporaryDirectory() as scratch:
        logs = options.logs or Path(scratch)
        logs.mkdir(parents=True, exist_ok=True)
        try:
            return 0 if run_all(options.rehearse, Path(scratch), logs) else 1
        except host.UnfitHostError as error:
            print(f"FAILED: {error}")
            return 1


if __name__ == "__main__":
    sys.exit(main())
