"""The real command, through HTTP and in a real browser."""

import http.client
import re
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from scripts.benchmarks.playground import PAINTED, browser, playground

pytest.importorskip("bokeh")
expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)
pytestmark = pytest.mark.slow

WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Version": "13",
}
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def url():
    with playground(BOKEH_RESOURCES="cdn", BOKEH_ALLOW_WS_ORIGIN="*") as url:  # both are overruled
        yield url


@pytest.fixture(scope="module")
def chromium():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    with browser() as chromium:
        yield chromium


@pytest.fixture
def page(chromium, url):
    """A tab that may load nothing but the playground, and must report no error."""
    page, problems = chromium.new_page(permissions=["clipboard-read", "clipboard-write"]), []
    page.set_default_timeout(60_000)
    page.route(lambda other: not other.startswith(url), lambda route: problems.append(route))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    yield page
    page.close()
    assert not problems


def status(url, path, headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as response:
        return response.status


def open_page(page, url):
    page.goto(url)
    page.wait_for_function(PAINTED)


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def play(page, frames):
    goal = page.evaluate(PAINTED) + frames
    click(page, "Play")
    page.wait_for_function(f"{PAINTED} >= {goal}")
    click(page, "Pause")
    expect(page.get_by_role("button", name="Play")).to_be_visible()


def choose(page, label, option):
    page.locator("label", has_text=label).locator("select").select_option(option)


def upload(page, name, text):
    file = {"name": name, "mimeType": "text/csv", "buffer": text.encode()}
    page.locator("input[type=file]").set_input_files(file)


@pytest.mark.parametrize("path", ["/", "/ws", "/autoload.js", "/static/js/bokeh.min.js"])
@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example", "Origin": "http://localhost.other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
)
def test_other_sites_are_refused(url, path, headers):
    assert status(url, path, headers | (WEBSOCKET if path == "/ws" else {})) == 403


def test_the_page_itself_and_links_to_it_are_served(url):
    assert urlsplit(url).hostname == "127.0.0.1"
    assert status(url, "/", {"Host": f"localhost:{urlsplit(url).port}"}) == 200
    assert status(url, "/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}) == 200
    assert status(url, "/ws", WEBSOCKET | {"Origin": url.rstrip("/")}) == 101


def test_a_lesson_from_first_step_to_copied_script(page, url, tmp_path):
    open_page(page, f"{url}?data=circles&hidden=4")
    expect(page.locator(".correct")).to_contain_text("Gradient check: correct")
    untrained = page.locator(".train").inner_text()
    click(page, "Step")
    expect(page.locator(".steps")).to_have_text("step 1")
    play(page, frames=5)
    choose(page, "Learning rate", "0.1")
    choose(page, "Backprop mistake", "flip the derivative's sign")
    expect(page.locator(".wrong")).to_contain_text("the last tanh layer")
    gaps = page.evaluate("Bokeh.documents[0].get_model_by_name('bars').data.gap")
    assert gaps == ["200% off", "0% off"]
    play(page, frames=5)

    click(page, "Python")
    expect(page.get_by_text("def train_step")).to_be_visible()
    click(page, "Copy Python")
    (tmp_path / "run.py").write_text(page.evaluate("navigator.clipboard.readText()"), "utf-8")
    printed = subprocess.check_output([sys.executable, tmp_path / "run.py"], text=True)
    shown = [page.locator(name).text_content() or "" for name in (".train div", ".test div")]
    assert re.findall(r"[\d.]+", printed) == [text.split()[0] for text in shown]
    click(page, "Close")

    click(page, "Reset")
    expect(page.locator(".steps")).to_have_text("step 0")
    click(page, "Copy link")
    link = page.evaluate("navigator.clipboard.readText()")
    assert "learning_rate=0.1&mistake=flip" in link
    open_page(page, link)
    expect(page.locator(".wrong")).to_be_visible()
    assert page.locator(".train").inner_text() == untrained


def test_users_text_is_shown_as_text(page, url):
    open_page(page, f"{url}?data={MARKUP}")
    expect(page.locator(".message")).to_contain_text(f"Unknown data '{MARKUP}'")
    upload(page, f"{MARKUP}.csv", "a,b,c\n")
    expect(page.locator(".message")).to_contain_text(f"{MARKUP}.csv has a header and no rows")

    rows = [f"{i / 2},{i * 7 % 11},{[MARKUP, 'b', 'c'][i % 3]}" for i in range(40)]
    upload(page, "mine.csv", "\n".join([f"$$x$$,{MARKUP},kind", *rows]))
    expect(page.locator(".rows")).to_contain_text("from 40 rows")
    expect(page.locator(".message")).to_have_text("")
    expect(page.get_by_text(MARKUP, exact=True)).to_be_visible()  # in the legend
    assert page.locator("img").count() == 0
    click(page, "Python")
    expect(page.get_by_text("load_points('./mine.csv')")).to_be_visible()


def test_divergence_pauses_and_reset_recovers(page, url):
    open_page(page, f"{url}?hidden=4&activation=linear&optimizer=sgd&learning_rate=30&speed=100")
    click(page, "Play")
    expect(page.locator(".message")).to_contain_text("Training diverged")
    expect(page.get_by_role("button", name="Play")).to_be_visible()
    click(page, "Reset")
    expect(page.locator(".message")).to_have_text("")
    expect(page.locator(".train")).not_to_contain_text("nan")
