"""Writes an archive of a whole installation, and its SHA-256 sum, into DIR."""

import argparse
import hashlib
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from deploy.package.tree import has_cuda, require_licenses, user_folder, write_tree


def _name(tree: Path) -> str:
    version = subprocess.check_output([tree / "bin/muster", "--version"], text=True).strip()
    kind = "cuda" if has_cuda(tree) else "cpu"
    return f"muster-{version}-linux-x86_64-{kind}"


def _owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    return entry.replace(uid=0, gid=0, uname="root", gname="root", deep=False)


def write_archive(folder: Path, compress: bool) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    # Beside the result, so that only a whole archive gets its name.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        tree, partial = Path(scratch, "tree"), Path(scratch, "archive")
        require_licenses(write_tree(tree))
        name = _name(tree)
        with (
            tarfile.open(partial, "w:gz", compresslevel=6)
            if compress
            else tarfile.open(partial, "w")
        ) as archive:
            archive.add(tree, name, filter=_owned_by_root)
        result = partial.replace(folder / (f"{name}.tar.gz" if compress else f"{name}.tar"))
    with result.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    Path(f"{result}.sha256").write_text(f"{digest}  {result.name}\n")
    return result


def main() -> None:
    parser = argparse.ArgumentParser("./bazelw run //:release --", description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=user_folder)
    parser.add_argument("--uncompressed", action="store_true", help="write .tar, not .tar.gz")
    arguments = parser.parse_args()
    try:
        print(write_archive(arguments.folder, compress=not arguments.uncompressed))
    except OSError as error:
        sys.exit(f"cannot make the release: {error}")


if __name__ == "__main__":
    main()
