"""Keeps what has been prepared in folders that are named by all that it was made from."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path

from . import JobError

_PACKAGE = Path(__file__).parents[1]


def versions_of(files: Iterable[Path]) -> list[object]:
    """No edit leaves the time of a file's last change of status as it was."""
    facts = [(it, it.stat()) for it in files]
    return [(str(path), it.st_size, it.st_mtime_ns, it.st_ctime_ns) for path, it in facts]


def made_once(root: Path, kind: str, inputs: object, make: Callable[[Path], None]) -> Path:
    """Returns a folder that `make` has filled, now or for the same inputs before."""
    digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode())
    for source in sorted(_PACKAGE.rglob("*.py")):
        digest.update(source.read_bytes())
    for library in ("torch", "transformers", "tokenizers", "peft"):
        digest.update(metadata.version(library).encode())
    folder = root / f"{kind}-{digest.hexdigest()[:16]}"
    if folder.is_dir():
        return folder
    try:
        root.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".draft-", dir=root)
    except OSError as error:
        raise JobError(f"{root}: {error.strerror}; set MUSTER_PREPARED to another folder") from None
    with scratch:
        draft = Path(scratch.name, folder.name)
        draft.mkdir()
        make(draft)
        try:
            draft.rename(folder)
        except OSError:
            # Another command has made the same meanwhile.
            if not folder.is_dir():
                raise
    return folder
