"""Finds the licences of bundled files in conda's records."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

# Packages that have a part in the installation without being one of its libraries.
ALSO_INCLUDED = ("cli11", "cpp-httplib", "indicators", "nlohmann_json", "scikit-learn")


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    build: str
    license: str
    # Files by their names in the installation; None if conda's cache of the package is gone.
    texts: dict[Path, Path] | None
    # Those of the bundled files that are this package's.
    files: frozenset[Path]

    @property
    def proprietary(self) -> bool:
        """Such licences have no SPDX name, and allow only unchanged copies."""
        return "LicenseRef-" in self.license


def find_packages(prefixes: Iterable[Path], files: Iterable[Path]) -> list[Package]:
    """Those that hold `files`, and the ones that are always included."""
    wanted = {str(file.resolve()) for file in files}
    packages = []
    for prefix in map(Path.resolve, prefixes):
        for path in prefix.glob("conda-meta/*.json"):
            record = json.loads(path.read_text())
            owned = [f"{prefix}/{name}" for name in record["files"]]
            bundled = frozenset(map(Path, wanted.intersection(owned)))
            if record["name"] in ALSO_INCLUDED or bundled:
                info = Path(record["extracted_package_dir"], "info")
                texts = {Path(Path(it).name): Path(it) for it in owned if "/share/licenses/" in it}
                for text in filter(Path.is_file, info.glob("licenses/**/*")):
                    texts[text.relative_to(info / "licenses")] = text
                fields = {key: record[key] for key in ("name", "version", "build", "license")}
                kept = texts if info.is_dir() else None
                packages.append(Package(**fields, texts=kept, files=bundled))
    return sorted(packages, key=lambda package: package.name)


def write_index(packages: Iterable[Package]) -> str:
    rows = [f"| {it.name} | {it.version} | {it.build} | {it.license} |\n" for it in packages]
    return (
        "# Included software\n\n"
        "These are conda-forge's builds, whose recipes name their sources. Paths of the build\n"
        "machine in them were overwritten, the open-source ones were stripped of symbols, and\n"
        "ICU's data was left out. The texts that each package carries are in its folder here.\n"
        "The demo's data, by E. Alpaydin and C. Kaynak, is from the UCI Machine Learning\n"
        "Repository by way of scikit-learn.\n\n"
        "| package | version | build | licence |\n|---|---|---|---|\n" + "".join(rows)
    )
