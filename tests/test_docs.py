"""The examples in the docs and docstrings run, the links resolve, and the reference is complete."""

import doctest
import importlib
import re
import shlex
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zoo

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
ASSUMED_IMPORTS = {"jax": jax, "jnp": jnp, "np": np, "zoo": zoo} | {
    name: getattr(zoo, name) for name in ("layers", "nn", "plots")
}
"""What docs/reference/index.md says that every docstring example assumes."""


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
@pytest.mark.slow
def test_docstrings(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(importlib.import_module(module), extraglobs=ASSUMED_IMPORTS)
    assert results.attempted and not results.failed


@pytest.mark.parametrize(
    "package", [zoo, zoo.layers, zoo.nn, zoo.plots], ids=lambda package: package.__name__
)
def test_the_reference_lists_every_public_name(package):
    pages = "".join(page.read_text() for page in (ROOT / "docs" / "reference").glob("*.md"))
    listed = re.findall(rf"^(?::::|##) {package.__name__}\.(\w+)", pages, re.MULTILINE)
    subpackages = {path.name for path in Path(package.__file__).parent.iterdir() if path.is_dir()}
    assert set(package.__all__) - subpackages <= set(listed)
