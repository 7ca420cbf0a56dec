"""Writes a wheel with the Python package and the three programs into DIR."""

from __future__ import annotations

import argparse
import base64
import csv
import hashlib
import re
import shutil
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path
from typing import Any

from deploy.package.binutils import binutil
from deploy.package.relocate import LIBRARIES
from deploy.package.tree import SHARE, has_cuda, require_licenses, user_folder, write_tree

# python/muster/_programs.py looks for it.
PROGRAMS = "muster_programs"


def _files(folder: Path) -> list[Path]:
    return sorted(filter(Path.is_file, folder.rglob("*")))


def _platform(tree: Path) -> str:
    """Names the oldest glibc that has every symbol which the binaries ask for."""
    binaries = [*tree.glob("bin/*"), *tree.glob(f"{LIBRARIES}/*.so*")]
    needs = binutil("objdump", "--private-headers", *binaries)
    minor = max(map(int, re.findall(r" GLIBC_2\.(\d+)", needs)))
    return f"manylinux_2_{minor}_x86_64"


def _metadata(project: dict[str, Any], version: str) -> list[str]:
    lines = [
        "Metadata-Version: 2.1",
        f"Name: {project['name']}",
        f"Version: {version}",
        f"Summary: {project['description']}",
        f"Requires-Python: {project['requires-python']}",
        *(f"Requires-Dist: {it}" for it in project["dependencies"]),
    ]
    for extra, requirements in project["optional-dependencies"].items():
        lines.append(f"Provides-Extra: {extra}")
        lines += [f'Requires-Dist: {it}; extra == "{extra}"' for it in requirements]
    return lines


def _entry_points(tree: Path) -> list[str]:
    names = sorted(program.name for program in tree.glob("bin/*"))
    return ["[console_scripts]", *(f"{it} = {PROGRAMS}:{it.replace('-', '_')}" for it in names)]


def _write_record(site: Path, record: Path) -> None:
    rows: list[tuple[object, ...]] = []
    for path in _files(site):
        with path.open("rb") as file:
            digest = base64.urlsafe_b64encode(hashlib.file_digest(file, "sha256").digest())
        hashed = f"sha256={digest.decode().rstrip('=')}"
        rows.append((path.relative_to(site), hashed, path.stat().st_size))
    with record.open("w", newline="") as output:
        csv.writer(output).writerows([*rows, (record.relative_to(site), "", "")])


def _describe(site: Path) -> str:
    """Writes the .dist-info folder, and returns the wheel's name."""
    tree = site / PROGRAMS
    project = tomllib.loads(Path("python/pyproject.toml").read_text())["project"]
    version = project["version"] + ("+cuda" if has_cuda(tree) else "")
    # No file links to Python or to its PyTorch, so one wheel serves all their versions.
    tag = f"py3-none-{_platform(tree)}"
    info = site / f"{project['name']}-{version}.dist-info"
    info.mkdir()
    wheel = ["Wheel-Version: 1.0", "Generator: muster", "Root-Is-Purelib: false", f"Tag: {tag}"]
    for name, lines in {
        "METADATA": _metadata(project, version),
        "WHEEL": wheel,
        "entry_points.txt": _entry_points(tree),
    }.items():
        (info / name).write_text("\n".join(lines) + "\n")
    _write_record(site, info / "RECORD")
    return f"{info.stem}-{tag}.whl"


def write_wheel(folder: Path, compress: bool, need_licenses: bool) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    # Beside the result, so that only a whole wheel gets its name.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        site, partial = Path(scratch, "site"), Path(scratch, "wheel")
        unlicensed = write_tree(site / PROGRAMS)
        if need_licenses:
            require_licenses(unlicensed)
        shutil.copyfile("deploy/package/launcher.py", site / PROGRAMS / "__init__.py")
        # The installation keeps its small copy, which serves another Python in MUSTER_PYTHON.
        shutil.copytree(site / PROGRAMS / SHARE / "python/muster", site / "muster")
        name = _describe(site)
        method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
        with zipfile.ZipFile(partial, "w", method) as archive:
            # The format asks for the metadata at the end.
            for file in sorted(_files(site), key=lambda it: it.parent.suffix == ".dist-info"):
                archive.write(file, file.relative_to(site))
        return partial.replace(folder / name)


def main() -> None:
    parser = argparse.ArgumentParser("./bazelw run //:wheel --", description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=user_folder)
    parser.add_argument("--uncompressed", action="store_true", help="quicker, and much larger")
    parser.add_argument(
        "--own-use", action="store_true", help="go on if conda's cache has lost licence texts"
    )
    arguments = parser.parse_args()
    try:
        print(write_wheel(arguments.folder, not arguments.uncompressed, not arguments.own_use))
    except OSError as error:
        sys.exit(f"cannot make the wheel: {error}")


if __name__ == "__main__":
    main()
