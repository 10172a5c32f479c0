"""The examples in the docs and the docstrings run, and the links lead somewhere."""

import doctest
import importlib
import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(page):
    blocks = BLOCK.findall(page.read_text())
    return [(kind, code) for skip, kind, code in blocks if not skip and kind in ("python", "sh")]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
@pytest.mark.slow
def test_examples(page, cli, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for kind, code in examples(page):
        if kind == "python":
            exec(compile(code, page.name, "exec"), names)
            capsys.readouterr()  # or it would count as the next command's output
            continue
        for line in re.findall(r"^zoo (.*)", code.replace("\\\n", " "), re.MULTILINE):
            command, _, file = line.partition(" > ")
            outcome = cli(*shlex.split(command, comments=True))
            assert outcome.status == 0, (line, outcome.err)
            if file:
                Path(file.split()[0]).write_text(outcome.out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "module",
    [
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for path in sorted((ROOT / "zoo").rglob("*.py"))
        if ">>> " in path.read_text()
    ],
)
def test_docstrings(module):
    assert doctest.testmod(importlib.import_module(module)).failed == 0
