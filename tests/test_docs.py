"""Follows the docs as a reader would.

A block that opens with a comment naming a file is saved as that file. A spec saved so must be clean
and pass its tests, unless a console block uses it. Other Python blocks run. In a console block each
`$` line runs, and must print what stands under it, where `...` is anything.
"""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import graphdsl
from graphdsl.cli import app
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FOLLOWED = ["README.md", "docs/tutorial.md", "docs/format.md", "docs/python.md"]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def follow_console(text):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        text = text.replace("8501", str(probe.getsockname()[1]))
    steps = [step.partition("\n") for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]
    lines = [f"{{ {c[:-1]} >/dev/null 2>&1 & }}" if c.endswith("&") else c for c, _, _ in steps]
    script = "".join(f"{line}\nprintf '\\0'\n" for line in lines)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    printed = subprocess.run(
        ["bash", "-c", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment,
        timeout=300,
    ).stdout
    for (command, _, expected), found in zip(steps, printed.split("\0"), strict=False):
        pattern = ".*".join(map(re.escape, expected.strip().split("...")))
        assert re.fullmatch(pattern, found.strip(), re.DOTALL), f"{command}\n{found}"
        assert ("error[" in found) == ("error[" in expected), found


@pytest.mark.parametrize("page", FOLLOWED)
def test_the_examples_work(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, blocks = {}, BLOCK.findall((ROOT / page).read_text())
    commands = "".join(text for language, text in blocks if language == "console")
    for language, text in blocks:
        if file := re.match(r"# (\w+\.(yaml|py))\n", text):
            Path(file[1]).write_text(text)
            if language == "yaml" and f" {file[1]}" not in commands:
                assert graphdsl.check(file[1]) == []
                assert app.run(["test", file[1]]) == 0
        elif language == "python":
            exec(compile(text, page, "exec"), names)
        elif language == "console":
            follow_console(text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", BLOCK.sub("", page.read_text())):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
            ], target


def test_the_readme_lists_every_page():
    text = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text] == []
