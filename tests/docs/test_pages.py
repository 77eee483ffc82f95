"""The README and the manual do what they say.

A page's marked blocks are run in order, in a folder that holds only a copy of `examples/`. The mark is the second word
of the opening fence, which Markdown does not show:

    ```sh run           bash runs it, and every command must succeed
    ```sh refused       bash runs it, and it must end with symem's status for a refusal
    ```python run       is run with the names of the page's earlier Python blocks
    ```text output      its lines are, in this order, among those that the last block printed; "..." stands for others
    ```em name.em       any other word with a dot is the name of a file to write
"""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
FENCE = re.compile(r"^```(\w*) *([^\n]*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
NUMBER = re.compile(r"(-?\d+\.\d+)")
EFFORT = re.compile(r"\d+ iterations?|\d+ of \d+ starts")
STATUS = {"run": 0, "refused": 2}


def marked_blocks(name):
    return [block for block in FENCE.findall(PAGES[name].read_text(encoding="utf-8")) if block[1]]


def shell(script, status):
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        env=os.environ | {"PATH": path, "PYTHONUTF8": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    assert done.returncode == status, f"{script}\n{done.stdout}"
    return done.stdout


def same_line(shown, printed):
    """But for spacing and frames, and for what depends on a fit's path: its effort and a number's last digits."""
    ours, theirs = (NUMBER.split(EFFORT.sub("", " ".join(line.strip("│").split()))) for line in (shown, printed))
    return ours[::2] == theirs[::2] and all(
        float(a) == pytest.approx(float(b), rel=1e-3) for a, b in zip(ours[1::2], theirs[1::2], strict=True)
    )


def require_printed(shown, printed):
    lines = iter(printed.splitlines())
    for line in shown.splitlines():
        if line.strip("─ ") not in ("", "..."):
            assert any(same_line(line, other) for other in lines), f"{line!r} is not in:\n{printed}"


@pytest.mark.parametrize("name", [name for name in PAGES if marked_blocks(name)])
def test_marked_blocks_do_as_the_page_says(name, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names, printed = {}, ""
    for language, mark, text in marked_blocks(name):
        if language == "sh" and mark in STATUS:
            printed = shell(text, STATUS[mark])
        elif (language, mark) == ("python", "run"):
            exec(compile(text, name, "exec"), names)
            printed = capsys.readouterr().out
        elif mark == "output":
            require_printed(text, printed)
        else:
            assert "." in mark, f"unknown mark: {language} {mark}"
            Path(mark).write_text(text, encoding="utf-8")


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files(name):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", PAGES[name].read_text(encoding="utf-8")))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", prose)
    assert [target for target in targets if not (PAGES[name].parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text(encoding="utf-8")
    assert [name for name in PAGES if name != "README.md" and f"(docs/{name})" not in readme] == []
