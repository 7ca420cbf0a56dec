"""Writes a self-contained installation from the runfiles, which are the working folder."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from deploy.package.libraries import find_libraries, search_folders, search_path
from deploy.package.licenses import Package, find_packages, write_index
from deploy.package.relocate import LIBRARIES, forget_prefixes, search_beside

SHARE = "share/muster"
# common/machine/bundled_files.cc looks for these.
OPENSSL_FILES = ("ssl/openssl.cnf", "ssl/cacert.pem")


def _make_room(target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    # A daemon that still runs keeps the old file; writing into that would crash it.
    target.unlink(missing_ok=True)
    return target


def _copy(source: Path, target: Path, executable: bool = False) -> None:
    shutil.copyfile(source, _make_room(target))
    target.chmod(0o755 if executable else 0o644)


def _copy_libraries(libraries: dict[str, Path], prefixes: set[Path], folder: Path) -> None:
    for stale in folder.glob("*.so*"):
        stale.unlink()
    copies: dict[Path, str] = {}
    for name, source in libraries.items():
        # Two names of one file must stay one file, or a process would have two OpenMP runtimes.
        if (first := copies.setdefault(source.resolve(), name)) != name:
            (folder / name).symlink_to(first)
        else:
            _copy(source, folder / name, executable=True)
            forget_prefixes(folder / name, prefixes)


def _copy_shared_files(share: Path) -> None:
    for folder in (Path(SHARE), Path("deploy")):
        for file in filter(Path.is_file, folder.rglob("*")):
            if not file.is_relative_to("deploy/package"):
                _copy(file, share / file.relative_to(folder), file.read_bytes().startswith(b"#!"))


def _copy_python_package(share: Path) -> None:
    """common/python/pretrained.cc looks for it."""
    shutil.rmtree(share / "python/muster", ignore_errors=True)
    for file in filter(Path.is_file, Path("python/muster").rglob("*")):
        if "__pycache__" not in file.parts:
            _copy(file, share / file)


def _copy_licenses(packages: list[Package], folder: Path) -> None:
    _make_room(folder / "README.md").write_text(write_index(packages))
    for package in packages:
        for name, text in (package.texts or {}).items():
            _copy(text, folder / package.name / name)


def write_tree(root: Path) -> list[str]:
    """Leaves other files in `root` alone. Returns the packages whose licence texts are lost."""
    os.umask(0o022)
    programs = sorted(Path("bin").iterdir())
    prefixes = {folder.parent for folder in search_folders(programs)}
    libraries = find_libraries(programs)
    _copy_libraries(libraries, prefixes, root / LIBRARIES)
    settings = {name: Path(sys.prefix, name) for name in OPENSSL_FILES}
    for name, source in settings.items():
        _copy(source, root / LIBRARIES / name)
    for program in programs:
        _copy(program, root / program, executable=True)
        search_beside(root / program, search_path(program))
        forget_prefixes(root / program, prefixes)
    _copy_shared_files(root / SHARE)
    _copy_python_package(root / SHARE)
    packages = find_packages(prefixes, [*libraries.values(), *settings.values()])
    _copy_licenses(packages, root / SHARE / "licenses")
    return [package.name for package in packages if package.texts is None]


def user_folder(argument: str) -> Path:
    """`bazel run` changes the working folder, and says what it was."""
    return Path(os.environ.get("BUILD_WORKING_DIRECTORY", "."), argument).resolve()
