"""Finds the shared libraries that the programs load from their conda environments."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from deploy.package.binutils import binutil

# What a library opens by name while it runs, which no ELF header lists.
OPENED_LATER = {
    # The `mc3` kernels, for Intel's processors without AVX2, are left out. MKL then takes `def`.
    "libmkl_core.so.*": [
        "libmkl_def.so.?",
        "libmkl_avx*.so.?",
        "libmkl_vml_def.so.?",
        "libmkl_vml_cmpt.so.?",
        "libmkl_vml_avx*.so.?",
    ],
    "libtorch_cuda.so": ["libcaffe2_nvrtc.so", "libtorch_cuda_linalg.so"],
    "libcudnn.so.*": ["libcudnn_*.so.?"],
    "libnvrtc.so.*": ["libnvrtc-builtins.so.??.?"],
}


@cache
def _dynamic_section(file: Path) -> str:
    return binutil("readelf", "--dynamic", file)


def needed_names(file: Path) -> list[str]:
    return re.findall(r"\(NEEDED\).*?\[(.*)\]", _dynamic_section(file))


def search_path(program: Path) -> str:
    """The folders in which the linker told it to look, joined by colons."""
    (path,) = re.findall(r"\(R(?:UN)?PATH\).*?\[(.*)\]", _dynamic_section(program))
    return str(path)


def search_folders(programs: Sequence[Path]) -> list[Path]:
    """In the order of the program that has the most, which for CUDA is the worker."""
    return max(([*map(Path, search_path(it).split(":"))] for it in programs), key=len)


def find_libraries(programs: Sequence[Path]) -> dict[str, Path]:
    """Files by the names that they are loaded as. glibc and the GPU's driver stay the host's."""
    folders = search_folders(programs)
    found: dict[str, Path] = {}

    def visit(file: Path) -> None:
        names = needed_names(file)
        for opener, patterns in OPENED_LATER.items():
            for pattern in patterns if file.match(opener) else []:
                if not (matches := sorted(file.parent.glob(pattern))):
                    raise FileNotFoundError(f"{file} opens {pattern}, which is not beside it")
                names += [match.name for match in matches]
        for name in names:
            library = next((it / name for it in folders if (it / name).exists()), None)
            if library and name not in found:
                found[name] = library
                visit(library)

    for program in programs:
        visit(program)
    return found


def find_aliases(libraries: dict[str, Path]) -> dict[str, str]:
    """Maps the other names of a file that has several to its shortest one."""
    shortest: dict[Path, str] = {}
    for name in sorted(libraries, key=len):
        shortest.setdefault(libraries[name].resolve(), name)
    chosen = {name: shortest[file.resolve()] for name, file in libraries.items()}
    return {name: short for name, short in chosen.items() if name != short}
