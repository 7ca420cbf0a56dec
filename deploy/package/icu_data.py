"""Writes ICU's data library with no data in it, in place of 32 MiB of locales and code pages.

SQLite, libxml2 and libpsl link ICU for collations, Azure's answers and the domains of cookies.
Muster uses none of these, and ICU reports data that it lacks as an ordinary error.
"""

import tempfile
from pathlib import Path

from deploy.package.binutils import binutil

ICU_DATA = "libicudata.so.*"

# The header is a UDataInfo of <unicode/udata.h>, after its own size and two magic bytes.
_ARCHIVE = """
    .section .rodata
    .balign 32
    .globl {symbol}
    .type {symbol}, @object
{symbol}:
    .short 32
    .byte 0xda, 0x27
    .short 20, 0
    .byte 0, 0, 2, 0  # Little-endian, ASCII, and two bytes for a UChar.
    .ascii "CmnD"
    .byte 1, 0, 0, 0  # The format's version.
    .balign 32, 0
    .long 0  # The number of entries.
    .size {symbol}, . - {symbol}
"""


def write_empty_icu_data(library: Path) -> None:
    """The file's name gives ICU's version."""
    with tempfile.TemporaryDirectory() as scratch:
        source, code = Path(scratch, "data.s"), Path(scratch, "data.o")
        source.write_text(_ARCHIVE.format(symbol=f"icudt{library.suffix[1:]}_dat"))
        binutil("as", "--noexecstack", "-o", code, source)
        binutil("ld", "-shared", "--strip-all", "-soname", library.name, "-o", library, code)
