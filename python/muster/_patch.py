from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Unlike `mock.patch.object`, this also restores what a property or a class provides."""
    was_own, before = name in vars(owner), getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if was_own or name not in vars(owner):
            setattr(owner, name, before)
        else:
            delattr(owner, name)
