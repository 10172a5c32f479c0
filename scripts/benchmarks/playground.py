"""The time to the playground's first boundary, and its frame rate in headless Chromium.

    scripts/run scripts/benchmark playground

The browser is already open when the command starts, and the compilation cache starts empty.
The first seconds after Play include compiling the training step.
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
_DEFAULT_AND_LARGEST = ("8,8", "8,8,8,8,8,8")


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
    """It has no options."""


def run(args: argparse.Namespace) -> None:
    if not shutil.which("chromium"):
        raise SystemExit("This needs chromium on PATH.")
    print("| Hidden layers | First boundary | Frames a second, first 4 s | Next 4 s |")
    print("| --- | --- | --- | --- |")
    with browser() as chromium:
        for hidden in _DEFAULT_AND_LARGEST:
            page = chromium.new_page(viewport={"width": 1366, "height": 768})
            began = time.perf_counter()
            with tempfile.TemporaryDirectory() as cache, playground(XDG_CACHE_HOME=cache) as url:
                page.goto(f"{url}?hidden={hidden}")
                page.wait_for_function(PAINTED)
                first = time.perf_counter() - began
                page.get_by_role("button", name="Play").click()
                early = page.evaluate(_COUNT_FRAMES, _SECONDS) / _SECONDS
                late = page.evaluate(_COUNT_FRAMES, _SECONDS) / _SECONDS
                page.close()
            print(f"| {hidden} | {first:.1f} s | {early:.0f} | {late:.0f} |", flush=True)
