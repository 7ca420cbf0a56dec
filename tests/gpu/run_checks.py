"""Runs Muster's GPU checks and timings, and fails if any fails or there is no GPU."""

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

from tests.gpu import host, outcome

REHEARSAL = "REHEARSAL on CPU devices: this says nothing about a GPU."
ENVIRONMENT = {
    "MUSTER_BIN": str(host.BUNDLE / "bin"),
    "PYTHONUNBUFFERED": "1",
    "NCCL_DEBUG": os.environ.get("NCCL_DEBUG", "WARN"),
    # Nothing leaves loopback, and no fixed port is opened.
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_IB_DISABLE": "1",
    "NCCL_RAS_ENABLE": "0",
}
SANITIZERS = ["memcheck", "racecheck", "initcheck", "synccheck"]
SCENARIOS = [
    "one-worker",
    "graphs",
    "skipped-steps",
    "two-workers",
    "exported",
    "sharded",
    "averaging",
    "ordering",
    "killed-worker",
    "killed-ahead",
    "frozen-worker",
    "device-assert",
    "two-gpus",
    "two-gpus-lstm",
]
WORKLOADS = ["small", "gpt2", "medium", "large"]
PARTS = {
    "checks": ["kernels", "collectives", *SCENARIOS, *SANITIZERS],
    "timings": ["bandwidth", *WORKLOADS],
}
# For hosts that end a command after ten minutes.
PART_SECONDS = 530
SHOWN_ON_FAILURE = 6000


@dataclass
class Check:
    command: list[str]
    # Turns the output of a command that ended well into a verdict and its details.
    judge: Callable[[str], tuple[str, list[str]]] = lambda output: ("PASS", outcome.shown(output))
    seconds: int = 90


def googletest(program: str, pattern: str, may_skip: bool, folder: Path) -> Check:
    report = folder / "report.json"

    def judge(_: str) -> tuple[str, list[str]]:
        suites = json.loads(report.read_text())["testsuites"]
        tests = [test for suite in suites for test in suite["testsuite"]]
        skips = Counter(
            test["skipped"][0]["message"].strip().splitlines()[-1]
            for test in tests
            if test["result"] == "SKIPPED"
        )
        passed = len(tests) - skips.total()
        details = [f"{passed} passed", *(f"{n} skipped ({why})" for why, n in skips.items())]
        return "PASS" if passed else "SKIP" if may_skip else "FAIL", ["; ".join(details)]

    flags = [f"--gtest_filter={pattern}", f"--gtest_output=json:{report}"]
    return Check([f"bin/{program}", *flags], judge)


def make_check(name: str, rehearse: bool, folder: Path) -> Check:
    def python(module: str) -> list[str]:
        device = "cpu" if rehearse else "cuda:0"
        return [sys.executable, "-m", f"tests.gpu.{module}", name, device, str(folder)]

    if name == "kernels":
        return googletest("cuda_kernels_test", "*", rehearse, folder)
    if name == "collectives":
        return googletest("collective_test", "Cpu/*" if rehearse else "Nccl/*", False, folder)
    if name in SANITIZERS:
        return Check(python("sanitizer_checks"))
    if name in SCENARIOS:
        # cuDNN would use TF32, which the CPU's results cannot check.
        return Check(["env", "NVIDIA_TF32_OVERRIDE=0", *python("training_checks")])
    if name in WORKLOADS:
        return Check(python("step_timings"), seconds=330 if name == "gpt2" else 150)
    return Check(python("kernel_timings"))


def execute(command: list[str], seconds: float, log: Path) -> int | None:
    """Returns the exit status, or None if time ran out. Leaves no process behind."""
    with log.open("w") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, cwd=host.BUNDLE, process_group=0
        )
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(3)
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def run(name: str, rehearse: bool, seconds_left: float, logs: Path | None) -> tuple[str, list[str]]:
    if seconds_left <= 0:
        return "FAIL", ["its part had no time left; run it by name"]
    with tempfile.TemporaryDirectory() as scratch:
        check = make_check(name, rehearse, Path(scratch))
        seconds = min(check.seconds, seconds_left)
        log = (logs or Path(scratch)) / f"{name}.log"
        try:
            status = execute(check.command, seconds, log)
            output = log.read_text(errors="replace")
            if status == 0:
                return check.judge(output)
        except (OSError, ValueError, LookupError) as error:
            return "FAIL", [repr(error)]
    if status == outcome.SKIPPED:
        return "SKIP", outcome.shown(output)
    print(output[-SHOWN_ON_FAILURE:])
    reason = f"no end in {seconds:.0f} s" if status is None else f"exit status {status}"
    return "FAIL", [reason, *outcome.shown(output)]


def run_all(parts: list[list[str]], rehearse: bool, logs: Path | None) -> bool:
    about = [host.link_wheel(), REHEARSAL if rehearse else host.describe_gpus()]
    print(*about, sep="\n")
    os.environ.update(ENVIRONMENT, MUSTER_REQUIRE_GPU="1")
    if rehearse:
        del os.environ["MUSTER_REQUIRE_GPU"]
        os.environ["CUDA_VISIBLE_DEVICES"] = ""

    rows, verdicts = [], Counter[str]()
    for part in parts:
        deadline = time.monotonic() + PART_SECONDS
        for name in part:
            print(f"--- {name}", flush=True)
            start = time.monotonic()
            verdict, details = run(name, rehearse, deadline - start, logs)
            heading = f"{verdict}  {name:14}{time.monotonic() - start:4.0f} s  "
            rows.append(heading + ("\n" + " " * len(heading)).join(details))
            verdicts[verdict] += 1
    ending = f"FAILED: {verdicts['FAIL']} of {len(rows)}" if verdicts["FAIL"] else "PASSED"
    if verdicts["SKIP"]:
        ending += f", with {verdicts['SKIP']} skipped"
    print("=== Summary", *about, *rows, f"Rehearsal {ending}" if rehearse else ending, sep="\n")
    return not verdicts["FAIL"]


def main() -> int:
    choices = PARTS | {name: [name] for part in PARTS.values() for name in part}
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        choices=list(choices),
        metavar="NAME",
        help="each gets nine minutes at most; by default the first two of: %(choices)s",
    )
    parser.add_argument("--rehearse", action="store_true", help="run the same steps on CPU devices")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep each check's output")
    options = parser.parse_args()
    # An exception ends the check in progress too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("FAILED: terminated"))
    if options.logs:
        options.logs.mkdir(parents=True, exist_ok=True)
    parts = [choices[name] for name in options.names or PARTS]
    try:
        return 0 if run_all(parts, options.rehearse, options.logs) else 1
    except host.UnfitHostError as error:
        print(f"FAILED: {error}")
        return 1


if __name__ == "__main__":
    sys.exit(main())
