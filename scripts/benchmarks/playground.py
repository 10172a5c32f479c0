"""The time to the playground's first boundary, and its frame rate in headless Chromium.

    scripts/run scripts/benchmark playground

The browser is already open when the command starts, and the compilation cache starts empty.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

PAINTED = "(window.Bokeh?.documents[0]?.get_model_by_name('regions').tags[0] ?? 0)"
"""JavaScript for the number of the last frame that the page has painted."""

_COUNT_FRAMES = f"""seconds => new Promise(resolve => {{
    const seen = new Set([{PAINTED}]), end = performance.now() + 1000 * seconds
    const look = () => {{
        seen.add({PAINTED})
        performance.now() < end ? requestAnimationFrame(look) : resolve(seen.size - 1)
    }}
    look()
}})"""
_SECONDS = 4
_NETWORKS = {"default": "8,8", "largest": "12,12,12,12,12,12"}


@contextmanager
def browser() -> Iterator[Any]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        path, flags = shutil.which("chromium"), ["--disable-gpu", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@contextmanager
def playground(**env: str) -> Iterator[str]:
    """Runs `zoo playground` on a free port, and yields its URL."""
    command = [sys.executable, "-m", "zoo", "playground", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | env) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are no options."""


def run(args: argparse.Namespace) -> None:
    from benchmarks.common import print_header, print_row

    if not shutil.which("chromium"):
        raise SystemExit("This needs chromium on PATH.")
    print_header("Network", "First boundary", "Frames a second, first 4 s", "After the check")
    with browser() as chromium:
        for name, hidden in _NETWORKS.items():
            page = chromium.new_page(viewport={"width": 1366, "height": 768})
            began = time.perf_counter()
            with tempfile.TemporaryDirectory() as cache, playground(XDG_CACHE_HOME=cache) as url:
                page.goto(f"{url}?hidden={hidden}")
                page.wait_for_function(PAINTED)
                first = time.perf_counter() - began
                page.get_by_role("button", name="Play").click()
                early = page.evaluate(_COUNT_FRAMES, _SECONDS) / _SECONDS
                page.get_by_text("Gradient check: correct").wait_for()
                late = page.evaluate(_COUNT_FRAMES, _SECONDS) / _SECONDS
                page.close()
            print_row(f"{name} ({hidden})", f"{first:.1f} s", f"{early:.0f}", f"{late:.0f}")
