"""One browser tab: its controls, and the training that they drive. `page.html` lays it out."""

import base64
import math
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from bokeh.models import CustomJS
from bokeh.models.widgets import Button, Div, FileInput, Select, TextInput, Toggle
from bokeh.themes import Theme

from zoo.errors import InputError
from zoo.playground import plots, training
from zoo.playground.points import BUILT_IN, load_points
from zoo.playground.settings import CHOICES, LIVE_SETTINGS, UPLOADED, Settings, parse_settings

_FRAME_MILLISECONDS = 50
_checker = ThreadPoolExecutor(max_workers=1)  # a check compiles, and must not stall the frames


class Page:
    def __init__(self, document: Any) -> None:
        self.frame = 0
        self.checks: dict[Any, Future[Any]] = {}
        self.points = {name: load_points(name) for name in BUILT_IN}
        self.boundary, self.loss = plots.BoundaryPlot(), plots.LossPlot()
        self.network = plots.NetworkPlot()
        self.gradients = plots.GradientPlot(self.network.figure.x_range)
        for plot in (self.boundary, self.loss, self.network, self.gradients):
            document.add_root(plot.figure)

        self.widgets: dict[str, Any] = {
            "hidden": TextInput(placeholder="none"),
            "upload": FileInput(accept=".csv,.tsv,.txt"),
            "play": Toggle(label="Play", button_type="primary"),
        }
        for name, choices in CHOICES.items():
            options: Any = list(map(str, choices))
            self.widgets[name] = Select(options=options)
        for name, action in (("step", self.step), ("reset", self.restart), ("python", self.export)):
            self.widgets[name] = Button(label=name.capitalize())
            self.widgets[name].on_click(action)  # Bokeh ignores a handler added after `add_root`
        for name in ("message", "steps", "train", "test", "rows", "verdict", "script", "query"):
            self.widgets[name] = Div(render_as_text=True, css_classes=[name])
        for name, widget in self.widgets.items():
            widget.name = name
            document.add_root(widget)

        query = document.session_context.request.arguments
        try:
            settings = parse_settings({k: v[-1].decode(errors="replace") for k, v in query.items()})
        except InputError as error:
            settings = Settings()
            self.show(message=f"The link's settings were ignored. {error}")
        self.run = training.LiveTraining(settings, self.points[BUILT_IN[0]])
        for name, text in settings.as_text().items():
            self.widgets[name].value = text

        replace_url = "history.replaceState(null, '', cb_obj.text)"
        self.widgets["query"].js_on_change("text", CustomJS(code=replace_url))
        report_painted = "requestAnimationFrame(() => cb_obj.tags = [...cb_obj.data.frame])"
        self.boundary.regions.js_on_change("data", CustomJS(code=report_painted))
        document.template = Path(__file__).with_name("page.html").read_text("utf-8")
        document.theme = Theme(Path(__file__).with_name("theme.yaml"))
        document.on_event("document_ready", lambda event: self.connect(document))

    def connect(self, document: Any) -> None:
        """Starts once the browser has laid out the plots, because drawing needs their sizes."""
        widgets, later = self.widgets, document.add_next_tick_callback
        for name in Settings._fields:
            widgets[name].on_change("value", lambda attr, old, new: self.apply_settings())
        # The file's name arrives after its contents.
        widgets["upload"].on_change("value", lambda attr, old, new: later(self.read_upload))
        widgets["play"].on_click(lambda on: widgets["play"].update(label="Pause" if on else "Play"))
        for size in ("inner_width", "inner_height"):
            self.network.figure.on_change(size, lambda attr, old, new: self.draw(self.run))
        self.restart(message=widgets["message"].text)
        document.add_periodic_callback(self.tick, _FRAME_MILLISECONDS)

    def show(self, **texts: str) -> None:
        for name, text in texts.items():
            self.widgets[name].text = text

    def pause(self, **texts: str) -> None:
        self.widgets["play"].active = False
        self.show(**texts)

    def step(self, steps: int = 1) -> None:
        self.draw(training.advance(self.run, steps))

    def export(self) -> None:
        self.pause(script=training.as_script(self.run))

    def apply_settings(self) -> None:
        try:
            settings = parse_settings({name: self.widgets[name].value for name in Settings._fields})
        except InputError as error:
            return self.pause(message=str(error))
        changed = dict(settings.as_text().items() - self.run.settings.as_text().items())
        self.run = self.run._replace(settings=settings)
        if changed.keys() - LIVE_SETTINGS:
            return self.restart()
        self.show(message="")
        return self.draw(self.run)

    def read_upload(self) -> None:
        name = Path(self.widgets["upload"].filename).name
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            try:
                path.write_bytes(base64.b64decode(self.widgets["upload"].value))
                self.points[UPLOADED] = load_points(str(path))._replace(source=f"./{name}")
            except (InputError, OSError) as error:
                return self.show(message=str(error).replace(str(path), name))
        self.widgets["data"].value = UPLOADED
        return self.restart()

    def restart(self, message: str = "") -> None:
        settings = self.run.settings
        if settings.data not in self.points:
            message = "Choose a CSV file. Until then, the page shows other data."
        points = self.points.get(settings.data, self.run.points)
        train, test = len(points.train[1]), len(points.test[1])
        rows = f"● {train:,} training and ○ {test:,} test points, from {points.source_rows:,} rows"
        self.show(message=message, rows=rows)
        self.boundary.reset(points)
        self.draw(training.start(settings, points))

    def show_check(self) -> None:
        network, verdict, text = self.run.network, "checking", "Checking the gradients…"
        # Waiting for the running check keeps abandoned networks out of the queue.
        if network not in self.checks and all(map(Future.done, self.checks.values())):
            self.checks = {network: _checker.submit(training.check_gradients, self.run)}
        if network in self.checks and self.checks[network].done():
            result = self.checks[network].result()
            details = " ".join(finding.message for finding in result.findings) or result.summary
            verdict, text = result.verdict, f"Gradient check: {result.verdict}. {details}"
        self.widgets["verdict"].update(text=text, css_classes=[verdict])

    def tick(self) -> None:
        self.show_check()
        # The browser reports each frame that it paints, so frames never queue up in a slow tab.
        if self.widgets["play"].active and self.frame - max([0, *self.boundary.regions.tags]) < 2:
            self.step(self.run.settings.speed)

    def draw(self, run: training.LiveTraining) -> None:
        self.run, self.frame = run, self.frame + 1
        snapshot = training.take_snapshot(run, self.boundary.grid)
        step = sum(steps for _, _, steps in run.phases)
        self.loss.draw(snapshot, step)
        self.gradients.draw(snapshot)
        self.network.draw(snapshot, run.settings.lines)
        self.boundary.draw(snapshot, self.frame)
        train, test = (f"{loss:.4f} · {accuracy:.0%} correct" for loss, accuracy in snapshot.scores)
        query = urlencode(run.settings.as_text(), safe=",")
        self.show(steps=f"step {step:,}", train=train, test=test, query=f"?{query}")
        if not math.isfinite(snapshot.scores[0][0]):
            self.pause(message="Training diverged. Lower the learning rate, and press Reset.")
