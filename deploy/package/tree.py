"""Writes a self-contained installation from the runfiles, which are the working folder."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from deploy.package.binutils import binutil
from deploy.package.icu_data import ICU_DATA, write_empty_icu_data
from deploy.package.libraries import (
    find_aliases,
    find_libraries,
    needed_names,
    search_folders,
    search_path,
)
from deploy.package.licenses import Package, find_packages, write_index
from deploy.package.relocate import LIBRARIES, forget_prefixes, rename_library, search_beside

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


def _copy_library(source: Path, target: Path, packages: list[Package]) -> None:
    _make_room(target)
    if target.match(ICU_DATA):
        write_empty_icu_data(target)
    elif any(it.proprietary and source.resolve() in it.files for it in packages):
        shutil.copyfile(source, target)
    else:
        binutil("strip", "--strip-unneeded", "-o", target, source)
    target.chmod(0o755)


def _copy_binaries(
    programs: list[Path], libraries: dict[str, Path], packages: list[Package], root: Path
) -> None:
    for stale in (root / LIBRARIES).glob("*.so*"):
        stale.unlink()
    # A wheel cannot hold links, and with two copies a process would have two OpenMP runtimes.
    aliases = find_aliases(libraries)
    sources = {root / LIBRARIES / it: libraries[it] for it in libraries.keys() - aliases.keys()}
    for target, source in sources.items():
        _copy_library(source, target, packages)
    for program in programs:
        # These keep their symbols, for the stack trace of a crash.
        _copy(program, root / program, executable=True)
        search_beside(root / program, search_path(program))
        sources[root / program] = program
    for target, source in sources.items():
        forget_prefixes(target, _prefixes(programs))
        for name in aliases.keys() & needed_names(source):
            rename_library(target, name, aliases[name])


def _prefixes(programs: list[Path]) -> set[Path]:
    return {folder.parent for folder in search_folders(programs)}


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
    libraries = find_libraries(programs)
    settings = {name: Path(sys.prefix, name) for name in OPENSSL_FILES}
    packages = find_packages(_prefixes(programs), [*libraries.values(), *settings.values()])
    _copy_binaries(programs, libraries, packages, root)
    for name, source in settings.items():
        _copy(source, root / LIBRARIES / name)
    _copy_shared_files(root / SHARE)
    _copy_python_package(root / SHARE)
    _copy_licenses(packages, root / SHARE / "licenses")
    return [package.name for package in packages if package.texts is None]


def require_licenses(unlicensed: list[str]) -> None:
    """Refuses a tree that is to be passed on, given what `write_tree` returned."""
    if unlicensed:
        raise FileNotFoundError(
            f"conda's cache no longer has the licence texts of {', '.join(unlicensed)};"
            " build with an empty folder as MUSTER_CACHE, which fetches them again"
        )


def has_cuda(root: Path) -> bool:
    return (root / LIBRARIES / "libtorch_cuda.so").exists()


def user_folder(argument: str) -> Path:
    """`bazel run` changes the working folder, and says what it was."""
    return Path(os.environ.get("BUILD_WORKING_DIRECTORY", "."), argument).resolve()
