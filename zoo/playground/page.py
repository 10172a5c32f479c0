"""One browser tab: its controls, and the training that they drive. `page.html` lays it out."""

import base64
import math
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from bokeh import models
from bokeh.themes import Theme

import zoo
from zoo.errors import InputError
from zoo.playground import plots
from zoo.playground.network import Network, build_model
from zoo.playground.points import BUILT_IN, load_points
from zoo.playground.settings import CHOICES, UPLOADED, Settings, parse_settings
from zoo.playground.training import Training, advance, as_script, start, take_snapshot

_FRAME_MILLISECONDS = 50
_LIVE_SETTINGS = ("learning_rate", "mistake", "speed")  # the others restart the training
_checker = ThreadPoolExecutor(max_workers=1)  # a check takes seconds, and must not stall the frames


@cache
def _check(network: Network) -> str:
    x, _ = load_points(BUILT_IN[0]).train
    result = zoo.compare_gradients(build_model(network), x)
    messages = " ".join(finding.message for finding in result.findings)
    return f"{result.verdict.capitalize()}. {messages or result.summary}"


class Page:
    def __init__(self, document: Any) -> None:
        self.frame, self.checked = 0, {}
        self.points = {name: load_points(name) for name in BUILT_IN}
        self.boundary, self.loss = plots.BoundaryPlot(), plots.LossPlot()
        self.network = plots.NetworkPlot()
        self.gradients = plots.GradientPlot(self.network.figure.x_range)
        for plot in (self.boundary, self.loss, self.network, self.gradients):
            document.add_root(plot.figure)

        self.widgets: dict[str, Any] = {
            "hidden": models.TextInput(placeholder="none"),
            "upload": models.FileInput(accept=".csv,.tsv,.txt"),
            "play": models.Toggle(label="Play", button_type="primary"),
            "edges": models.RadioButtonGroup(labels=["weights", "gradients"], active=0),
        }
        for name, options in CHOICES.items():
            self.widgets[name] = models.Select(options=list(map(str, options)))
        for name in ("step", "reset", "python"):
            self.widgets[name] = models.Button(label=name.capitalize())
        for name in ("message", "steps", "train", "test", "rows", "verdict", "script", "query"):
            self.widgets[name] = models.Div(render_as_text=True)
        for name, widget in self.widgets.items():
            widget.name = name
            document.add_root(widget)

        query = document.session_context.request.arguments
        try:
            settings = parse_settings({k: v[-1].decode(errors="replace") for k, v in query.items()})
        except InputError as error:
            settings = Settings()
            self.show(message=f"The link's settings were ignored. {error}")
        self.training = Training(settings, self.points[BUILT_IN[0]])
        for name, text in settings.as_text().items():
            self.widgets[name].value = text

        replace_url = "history.replaceState(null, '', cb_obj.text)"
        self.widgets["query"].js_on_change("text", models.CustomJS(code=replace_url))
        report_painted = "requestAnimationFrame(() => cb_obj.tags = [...cb_obj.data.frame])"
        self.boundary.regions.js_on_change("data", models.CustomJS(code=report_painted))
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
        widgets["step"].on_click(lambda: self.draw(advance(self.training, 1)))
        widgets["reset"].on_click(self.restart)
        widgets["python"].on_click(self.show_script)
        for model, name in ((widgets["edges"], "active"), (self.network.figure, "inner_width")):
            model.on_change(name, lambda attr, old, new: self.draw(self.training))
        self.restart()
        document.add_periodic_callback(self.tick, _FRAME_MILLISECONDS)

    def show(self, **texts: str) -> None:
        for name, text in texts.items():
            self.widgets[name].text = text

    def pause(self, **texts: str) -> None:
        self.widgets["play"].active = False
        self.show(**texts)

    def show_script(self) -> None:
        self.pause(script=as_script(self.training))

    def apply_settings(self) -> None:
        try:
            settings = parse_settings({name: self.widgets[name].value for name in Settings._fields})
        except InputError as error:
            return self.pause(message=str(error))
        self.show(message="")
        old, self.training = self.training.settings, self.training._replace(settings=settings)
        if settings == old._replace(**{name: getattr(settings, name) for name in _LIVE_SETTINGS}):
            return self.draw(self.training)
        return self.restart()

    def read_upload(self) -> None:
        name = Path(self.widgets["upload"].filename).name
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            try:
                path.write_bytes(base64.b64decode(self.widgets["upload"].value))
                self.points[UPLOADED] = load_points(str(path))._replace(source=f"./{name}")
            except (InputError, OSError) as error:
                return self.show(message=str(error).replace(str(path), name))
        self.show(message="")
        self.widgets["data"].value = UPLOADED
        return self.restart()

    def restart(self) -> None:
        settings = self.training.settings
        if settings.data not in self.points:
            self.show(message="Choose a CSV file. Until then, the data stays as it is.")
        points = self.points.get(settings.data, self.training.points)
        train, test = len(points.train[1]), len(points.test[1])
        self.show(rows=f"● {train:,} training and ○ {test:,} test, of {points.source_rows:,} rows")
        self.boundary.reset(points)
        self.draw(start(settings, points))

    def tick(self) -> None:
        network = self.training.network
        if network not in self.checked:
            for waiting in self.checked.values():
                waiting.cancel()
            self.checked = {network: _checker.submit(_check, network)}
        check = self.checked[network]
        self.show(verdict=check.result() if check.done() else "Checking…")
        self.widgets["verdict"].css_classes = [self.widgets["verdict"].text.partition(".")[0]]
        # The browser reports each frame that it paints, so frames never queue up in a slow tab.
        if self.widgets["play"].active and self.frame - max([0, *self.boundary.regions.tags]) < 2:
            self.draw(advance(self.training, self.training.settings.speed))

    def draw(self, training: Training) -> None:
        self.training, self.frame = training, self.frame + 1
        snapshot = take_snapshot(training, self.boundary.grid)
        step = sum(steps for _, _, steps in training.phases)
        self.loss.draw(snapshot, step)
        self.gradients.draw(snapshot)
        self.network.draw(snapshot, ("weight", "manual")[self.widgets["edges"].active])
        self.boundary.draw(snapshot, self.frame)
        train, test = (f"{loss:.4f} · {accuracy:.0%} correct" for loss, accuracy in snapshot.scores)
        query = urlencode(training.settings.as_text(), safe=",")
        self.show(steps=f"{step:,}", train=train, test=test, query=f"?{query}")
        if not math.isfinite(snapshot.scores[0][0]):
            self.pause(message="Training diverged. Lower the learning rate, and press Reset.")
