"""The examples in the README and in docs/ really run.

In a `console` block, a line that starts with `$ ` is a command. It must exit with 0, or with N if it
ends in `# exit N`, and print the lines below it, in order; `...` stands for anything. All the
`python` blocks of a page run as one script.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import FIXTURES, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def examples(page):
    for block in blocks(page, "console"):
        for command, shown in re.findall(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block):
            status = re.search(r"# exit (\d+)$", command)
            yield command, int(status[1]) if status else 0, shown


def squeezed(text):
    return " ".join(text.split())


@pytest.fixture
def scratch(tmp_path):
    """Runs programs in a folder that has the fixtures, with this environment's xlatools."""
    shutil.copytree(FIXTURES, tmp_path / "fixtures")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    environment = {**os.environ, "PATH": path}
    return lambda *words: subprocess.run(
        words, cwd=tmp_path, env=environment, text=True, timeout=300, **options
    )


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "console")], ids=lambda p: p.name)
def test_commands(page, scratch):
    for command, status, shown in examples(page):
        if missing := [
            tool
            for tool in ("jq", "make")
            if re.search(rf"(^|\| ){tool} ", command) and not shutil.which(tool)
        ]:
            pytest.skip(f"needs {missing[0]}")
        done = scratch("bash", "-o", "pipefail", "-c", command)
        assert done.returncode == status, f"{command}\n{done.stdout}"
        rest = squeezed(done.stdout)
        for part in (squeezed(piece) for line in shown.splitlines() for piece in line.split("...")):
            assert part in rest, f"{command}\ndoes not print {part!r}:\n{done.stdout}"
            rest = rest[rest.index(part) + len(part) :]


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python(page, scratch):
    done = scratch(sys.executable, "-c", "\n".join(blocks(page, "python")))
    assert done.returncode == 0, done.stdout


def anchors(page):
    """Those that GitHub gives the headings."""
    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_every_page_is_listed():
    """The README lists the users' pages, and the architecture the developers'."""
    readme, architecture = PAGES[0].read_text(), (ROOT / "docs/dev/architecture.md").read_text()
    for page in PAGES[1:]:
        is_for_developers = page.parent.name == "dev" and f"({page.name}" in architecture
        assert is_for_developers or f"({page.relative_to(ROOT)}" in readme, page.name
