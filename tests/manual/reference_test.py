"""The manual against the protos, the programs' help and itself."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.harness.cluster import BIN, muster
from tests.manual.pages import rows

PAGES = [Path("README.md"), *sorted(Path("docs").glob("*.md"))]
# jobs.md hands the settings of the data, the strategies and the orderings to their pages.
REFERENCE = [f"docs/{it}.md" for it in ("jobs", "data", "images", "pretrained", "strategies")]


def messages():
    """For each message, the types of its fields by their names."""
    text = re.sub(r"//.*", "", Path("proto/muster/v1/job_spec.proto").read_text())
    found, open_blocks = {}, []
    for kind, name, field, end in re.findall(r"([\w.]+) (\w+) (?:(=) \d+|\{)|(\})", text):
        if end:
            open_blocks.pop()
        elif field:
            open_blocks[-1][name] = kind.rpartition(".")[2]
        elif kind == "oneof":
            open_blocks.append(open_blocks[-1])
        else:
            open_blocks.append(found.setdefault(name, {}))
    return found


def paths(message="JobSpec", prefix="", known=None):
    known = known or messages()
    for name, kind in known.get(message, {}).items():
        yield prefix + name
        yield from paths(kind, f"{prefix}{name}.", known)


def test_the_job_reference_lists_the_fields_that_exist():
    first_cells = [row[0] for row in rows("docs/jobs.md", "Fields")]
    listed = set(re.findall(r"`([\w.]+)`", " ".join(first_cells)))
    fields = set(paths())
    assert listed - fields == set()
    assert {it.split(".")[0] for it in listed} == {it for it in fields if "." not in it}

    text = " ".join(Path(page).read_text() for page in REFERENCE)
    named = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]*`", text, re.DOTALL))))
    assert sorted(it for it in fields if it.split(".")[-1] not in named) == []


def test_the_manual_names_every_command_and_flag():
    commands = re.findall(r"^  (\w+)  ", muster("--help").stdout, re.MULTILINE)
    helps = [muster(command, "--help").stdout for command in commands]
    for daemon in ("muster-coordinator", "muster-worker"):
        helps.append(subprocess.check_output([BIN / daemon, "--help"], text=True))
    flag = r"--[a-z][a-z-]+"
    text = " ".join(page.read_text() for page in PAGES)
    assert set(re.findall(flag, " ".join(helps))) - set(re.findall(flag, text)) == set()
    assert "train" in commands
    assert [it for it in commands if not re.search(rf"(`|muster ){it}\b", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_within_the_manual_lead_somewhere(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings}

    broken = []
    for name, anchor in re.findall(
        r"\]\(([\w./-]*\.(?:md|svg|png)|)(?:#([\w-]+))?\)", page.read_text()
    ):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = Path("README.md").read_text()
    assert [str(page) for page in PAGES[1:] if f"({page})" not in readme] == []
