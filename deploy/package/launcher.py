"""The wheel's commands, each of which becomes the program of its name.

In the wheel this is `muster_programs/__init__.py`, above an installation. It is outside the package
`muster`, whose import of PyTorch would delay every command by seconds.
"""

import os
import signal
import sys
from typing import NoReturn


def _become(name: str) -> NoReturn:
    program = os.path.join(os.path.dirname(__file__), "bin", name)
    # The python3 on PATH may belong to another environment, with other packages.
    if not os.environ.get("MUSTER_PYTHON"):
        os.environ["MUSTER_PYTHON"] = sys.executable
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(program, [program, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"cannot start {program}: {error.strerror}")


def muster() -> NoReturn:
    _become("muster")


def muster_coordinator() -> NoReturn:
    _become("muster-coordinator")


def muster_worker() -> NoReturn:
    _become("muster-worker")
