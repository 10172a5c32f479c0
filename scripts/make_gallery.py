"""Runs the experiments, and rewrites their sections of docs/experiments.md and their figures.

If ZOO_DATA is the folder of real data sets, they are used. Only each experiment's main figure is
kept, and none of those shows an image from the data.
"""

import argparse
import ast
import json
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from functools import partial
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
PAGE, FIGURES = ROOT / "docs" / "experiments.md", ROOT / "docs" / "figures"
SECTION = re.compile(r"<!-- (\w+) -->\n.*?<!-- /\1 -->", re.DOTALL)
MAX_BYTES = 60_000

wrap = partial(textwrap.fill, width=100, break_on_hyphens=False)


def shrink(source: Path, target: Path) -> None:
    """Keeps as many colours as fit in `MAX_BYTES`."""
    with Image.open(source) as image:
        for colours in (256, 128, 64, 32, 16):
            image.convert("RGB").quantize(colours, Image.Quantize.MAXCOVERAGE, kmeans=1).save(
                target, optimize=True
            )
            if target.stat().st_size <= MAX_BYTES:
                return


def section(name: str, out: Path) -> str:
    script = f"experiments/{name}.py"
    before = os.times()
    subprocess.run([sys.executable, ROOT / script, "--out", out], check=True)
    after = os.times()
    seconds = sum(after[2:4]) - sum(before[2:4])  # the child's user and system time
    shrink(out / f"{name}.png", FIGURES / f"{name}.png")

    docstring = ast.get_docstring(ast.parse((ROOT / script).read_text())) or ""
    question, method = docstring.split("\n\n", 1)
    record = json.loads((out / f"{name}.json").read_text())
    findings = [
        f"- **{'Supported' if c['holds'] else 'Not supported'}:** *{c['claim']}* {c['evidence']}"
        for c in record["claims"]
    ]
    paragraphs = [
        f"## {question}",
        method,
        f"![{question}](figures/{name}.png)",
        "\n".join(wrap(line, subsequent_indent="  ") for line in findings),
        wrap(f"Data: {'. Also '.join(record['data'])}."),
        f"[`python {script}`](../{script}) takes {seconds:.0f} CPU seconds.",
    ]
    return "\n\n".join(paragraphs)


def main() -> None:
    known = SECTION.findall(PAGE.read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"(all: {', '.join(known)})")
    names = parser.parse_args().names or known
    if unknown := set(names) - set(known):
        parser.error(f"{PAGE.name} has no section for {min(unknown)}")
    for name in names:
        with tempfile.TemporaryDirectory() as out:
            text = f"<!-- {name} -->\n{section(name, Path(out))}\n<!-- /{name} -->"
        page = PAGE.read_text()
        old = next(match for match in SECTION.finditer(page) if match[1] == name)
        PAGE.write_text(page[: old.start()] + text + page[old.end() :])


if __name__ == "__main__":
    main()
