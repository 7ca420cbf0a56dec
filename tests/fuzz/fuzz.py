"""Feeds mutated files to Muster's own parsers. Build it with --config=sanitize."""

import argparse
import os
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

from tests.fuzz import seeds
from tests.fuzz.mutate import change_bytes, mutate

SEEDS = {
    "graph": seeds.graphs,
    "safetensors": seeds.safetensors,
    "manifest": seeds.manifests,
    "guard": seeds.guards,
    "proxy": seeds.proxies,
    "zip": seeds.zips,
    "tar": seeds.tars,
    "image": seeds.images,
}
# Bazel runs this elsewhere.
HERE = Path(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
PATIENCE = 20
POOL_SIZE = 200


@contextmanager
def start(parser: str) -> Iterator[Callable[[bytes], bool]]:
    """Gives a function that says whether an input is accepted, or saves it and exits."""
    with tempfile.TemporaryDirectory() as folder:
        # A manifest needs its name, and the file that it lists.
        Path(folder, "empty").touch()
        path = Path(folder, "manifest.json")
        process = subprocess.Popen(
            ["tests/fuzz/parse", parser, path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env={"UBSAN_OPTIONS": "print_stacktrace=1", "ASAN_OPTIONS": "handle_abort=1"}
            | os.environ,
        )

        def accepts(data: bytes) -> bool:
            assert process.stdin
            assert process.stdout
            path.write_bytes(data)
            process.stdin.write(b"\n")
            in_time = select.select([process.stdout], [], [], PATIENCE)[0]
            if in_time and (answer := process.stdout.read(64)):
                return answer == b"accepted\n"
            process.kill()
            saved = HERE / f"fuzz-failure.{parser}"
            saved.write_bytes(data)
            sys.exit(f"{parser} {'crashed' if in_time else 'hung'}; repeat with --replay {saved}")

        with process:
            yield accepts
        if process.returncode != 0:
            sys.exit(f"{parser} failed as it ended, as it does after a leak")


def join(parser: str, parts: seeds.Parts) -> bytes:
    if parser == "safetensors":
        return len(parts[0]).to_bytes(8, "little") + b"".join(parts)
    return b"\0".join(parts)


def fuzz(parser: str, seconds: float, random: Random) -> None:
    originals = SEEDS[parser]()
    # Accepted mutants are mutated further, so that changes add up.
    pool = [random.choice(originals) for _ in range(POOL_SIZE)]
    tried = accepted = 0
    with start(parser) as accepts:
        if not all(accepts(join(parser, parts)) for parts in originals):
            sys.exit(f"{parser} refuses a valid seed")
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            parts = list(random.choice(random.choice((originals, pool))))
            for _ in range(random.choice((1, 1, 2, 4))):
                [index] = random.choices(range(len(parts)), [len(p) ** 0.5 + 1 for p in parts])
                parts[index] = mutate(random, parts[index])
            data = join(parser, parts)
            tried += 1
            if random.random() < 0.05:
                accepts(change_bytes(random, data[:8]) + data[8:])
            elif accepts(data):
                accepted += 1
                pool[random.randrange(POOL_SIZE)] = parts
    print(f"{parser}: {tried} inputs, {accepted} accepted, no failure", flush=True)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--seconds", type=float, default=60, help="for each parser")
    flags.add_argument("--seed", type=int, default=Random().randrange(10**6))
    flags.add_argument("--parser", choices=SEEDS, help="only this one")
    flags.add_argument("--replay", type=Path, metavar="fuzz-failure.PARSER")
    arguments = flags.parse_args()
    if arguments.replay:
        with start(arguments.parser or arguments.replay.suffix[1:]) as accepts:
            print("accepted" if accepts((HERE / arguments.replay).read_bytes()) else "refused")
        return
    print(f"seed {arguments.seed}", flush=True)
    for parser in [arguments.parser] if arguments.parser else SEEDS:
        fuzz(parser, arguments.seconds, Random(arguments.seed))


if __name__ == "__main__":
    main()
