"""Small random changes to JSON texts and to bytes."""

import json
from collections import defaultdict
from collections.abc import Iterator
from random import Random
from typing import Any

type Place = tuple[Any, str | int]

EDGES = [
    *(None, True, False, "", ".", "0", "Symbol('", "\0", "é" * 300, [], {}, [[]], [None], {"": {}}),
    *(-100, -1, 0, 1, 2, 7, 65, 0.5, -0.0, 1e30, -1e30, 1e308),
    *(sign * 2**bits + step for sign in (1, -1) for bits in (31, 32, 63, 64) for step in (-1, 0)),
]


def mutate(random: Random, data: bytes) -> bytes:
    """Mostly keeps JSON valid, since a parser sees nothing past a syntax error."""
    if random.random() < 0.15:
        return change_bytes(random, data)
    groups = defaultdict(list)
    try:
        root = [json.loads(data)]
        for name, place in places(root, ""):
            groups[name].append(place)
    except (ValueError, RecursionError):
        return change_bytes(random, data)
    # Choosing the name first gives a rare field as much attention as a common one.
    change_json(random, random.choice(list(groups.values())))
    return json.dumps(root[0] if root else None, separators=(",", ":")).encode()


def places(node: Any, name: str) -> Iterator[tuple[str, Place]]:
    """Every value below `node`, with the name of its field."""
    if isinstance(node, dict):
        for key, value in node.items():
            yield key, (node, key)
            yield from places(value, key)
    elif isinstance(node, list):
        for index, value in enumerate(node):
            yield name + "[]", (node, index)
            yield from places(value, name + "[]")


def change_json(random: Random, namesakes: list[Place]) -> None:
    parent, key = random.choice(namesakes)
    other_parent, other_key = random.choice(namesakes)
    value, other = parent[key], json.loads(json.dumps(other_parent[other_key]))
    match random.randrange(8):
        case 0:
            del parent[key]
        case 1 | 2 | 3 if other != value:
            parent[key] = other
        case 4 if isinstance(parent, list):
            parent.insert(random.randrange(len(parent) + 1), other)
        case 5 if isinstance(value, list | dict):
            value.clear()
        case 4 | 5 if isinstance(value, int):
            parent[key] = not value if isinstance(value, bool) else value + random.choice((-1, 1))
        case 4 | 5 if isinstance(value, str):
            parent[key] = value[: random.randrange(len(value) + 1)]
        case _:
            parent[key] = random.choice(EDGES)


def change_bytes(random: Random, data: bytes) -> bytes:
    start = random.randrange(len(data) + 1)
    end = start + random.choice((0, 1, 1, 2, 8, 64, len(data)))
    nested = random.choice((b"[", b'{"a":')) * random.choice((10, 200, 100_000))
    pieces = [b"", random.randbytes(len(data[start:end][:8])), data[start:end] * 2, b"-", nested]
    # Nesting that is closed again gets past the syntax check.
    if random.random() < 0.2 and b":null" in data:
        return data.replace(b":null", b":" + b"[" * len(nested) + b"]" * len(nested), 1)
    return data[:start] + random.choice(pieces) + data[end:]
