"""Verified fixes as a patch that `git apply` accepts."""

import difflib
import io
import json
import os
import re
import tokenize
from collections.abc import Iterable
from pathlib import Path

from zoo.check.results import Finding


def patch_of(findings: Iterable[Finding], base: Path) -> tuple[bytes, list[Finding]]:
    """Returns a patch for the current folder, and the fixes that it cannot hold.

    `base` is the folder to which the findings' files are relative.
    """
    by_file: dict[Path, dict[object, Finding]] = {}
    for each in findings:
        if each.file and each.fix is not None:
            fixes = by_file.setdefault((base / each.file).expanduser().resolve(), {})
            fixes.setdefault((each.cell, each.fix_lines), each)
    patch, left_out = b"", list[Finding]()
    for file, fixes in by_file.items():
        pending = sorted(fixes.values(), key=lambda each: each.fix_lines or (), reverse=True)
        if file.is_file() and file.is_relative_to(Path.cwd()):
            old = file.read_bytes()
            new = (_fixed_notebook if file.suffix == ".ipynb" else _fixed_script)(old, pending)
            patch += _diff(old, new, file.relative_to(Path.cwd()))
        left_out += pending
    return patch, left_out


def _fixed_script(content: bytes, pending: list[Finding]) -> bytes:
    encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
    return _fixed(content.decode(encoding), None, pending).encode(encoding)


def _fixed_notebook(content: bytes, pending: list[Finding]) -> bytes:
    notebook = json.loads(content)
    for number, cell in enumerate(notebook["cells"], 1):
        if (text := _fixed(old := "".join(cell["source"]), number, pending)) != old:
            cell["source"] = text if isinstance(cell["source"], str) else text.splitlines(True)
    indent = re.match(rb"\{\r?\n( *)", content)
    text = json.dumps(
        notebook, indent=indent and indent[1].decode(), ensure_ascii=content.isascii()
    )
    ending = "\r\n" if b"\r\n" in content else "\n"
    return text.replace("\n", ending).encode() + content[len(content.rstrip()) :]


def _fixed(text: str, cell: int | None, pending: list[Finding]) -> str:
    """Applies, and removes from `pending`, the fixes whose lines are as the check saw them."""
    ending = "\r\n" if "\r\n" in text else "\n"
    lines = text.split(ending)
    for each in [each for each in pending if each.cell == cell]:
        first, last = each.fix_lines or (0, 0)
        if "\n".join(lines[first - 1 : last]) == each.source:
            lines[first - 1 : last] = each.fix.split("\n") if each.fix else []
            pending.remove(each)
    return ending.join(lines)


def _diff(old: bytes, new: bytes, file: Path) -> bytes:
    name = os.fsencode(file.as_posix())
    before, after = io.BytesIO(old).readlines(), io.BytesIO(new).readlines()
    lines = difflib.diff_bytes(difflib.unified_diff, before, after, b"a/" + name, b"b/" + name)
    return b"".join(
        x if x.endswith(b"\n") else x + b"\n\\ No newline at end of file\n" for x in lines
    )
