"""A training run as an immutable value, what the page shows of it, and a script that repeats it."""

import inspect
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from zoo.check import GradientCheck, compare_gradients
from zoo.playground import network as net
from zoo.playground.points import Points
from zoo.playground.settings import Settings

_SCRIPT = """from zoo.playground.points import load_points

points = load_points({run.points.source!r})
network = {run.network!r}
optimizer = {run.settings.optimizer!r}
state = initial_state(network, optimizer, seed={run.settings.seed})

for learning_rate, mistake, steps in {run.phases!r}:
    network = network._replace(mistake=mistake)
    for _ in range(steps):
        state = train_step(network, optimizer, learning_rate, state, *points.train)

for name, (x, y) in ("Training", points.train), ("Test", points.test):
    logits, _ = build_model(network).forward(state[0], x, None)
    print(f"{{name}} loss {{cross_entropy(logits, y):.4f}}")
"""


class LiveTraining(NamedTuple):
    settings: Settings
    points: Points
    state: Any = None
    """The parameters and the optimizer's state."""
    phases: tuple[tuple[float, str, int], ...] = ()
    """The learning rate, the mistake and the number of steps of each stretch of training so far."""

    @property
    def network(self) -> net.Network:
        chosen, classes = self.settings, len(self.points.classes)
        sizes = (2, *chosen.hidden, classes)
        return net.Network(sizes, chosen.activation, chosen.init, chosen.mistake)


class Snapshot(NamedTuple):
    scores: list[tuple[Float[Array, ""], Float[Array, ""]]]
    """The loss and the accuracy, on the training points and then on the test points."""
    responses: list[Float[Array, "rows columns units"]]
    """The inputs, each hidden layer's outputs and the class probabilities, over a grid."""
    matrices: list[dict[str, Float[Array, "inputs outputs"]]]
    """Each dense layer's `weight`, and its `manual` and `autodiff` gradients."""


def start(settings: Settings, points: Points) -> LiveTraining:
    training = LiveTraining(settings, points)
    state = net.initial_state(training.network, settings.optimizer, settings.seed)
    return training._replace(state=state)


def advance(training: LiveTraining, steps: int) -> LiveTraining:
    settings, points, state, phases = training
    phase = float(settings.learning_rate), settings.mistake  # an integer would compile again
    for _ in range(steps):
        state = net.train_step(training.network, settings.optimizer, phase[0], state, *points.train)
    if phases and phases[-1][:2] == phase:
        phases, steps = phases[:-1], phases[-1][2] + steps
    return training._replace(state=state, phases=(*phases, (*phase, steps)))


def take_snapshot(training: LiveTraining, grid: Float[np.ndarray, "rows columns 2"]) -> Any:
    parts = training.points.train, training.points.test
    with jax.enable_x64(True):
        return jax.device_get(_snapshot(training.network, training.state[0], parts, grid))


@partial(jax.jit, static_argnums=0)
def _snapshot(network: net.Network, params: Any, parts: Any, grid: Any) -> Snapshot:
    model = net.build_model(network)

    def score(params: Any, x: net.Inputs, y: net.Labels) -> tuple[Array, Array]:
        logits, _ = model.forward(params, x, None)
        return net.cross_entropy(logits, y), (logits.argmax(axis=1) == y).mean()

    # In float32, rounding alone would set two tiny gradients apart.
    precise = jax.tree.map(lambda array: array.astype("float64"), params)
    manual = net.manual_gradients(model, precise, *parts[0])
    autodiff, _ = jax.grad(score, has_aux=True)(precise, *parts[0])
    matrices = [
        {"weight": params[i]["W"], "manual": manual[i]["W"], "autodiff": autodiff[i]["W"]}
        for i in range(0, len(params), 2)
    ]
    logits, caches = model.forward(params, grid, None)
    responses = [*caches[::2], jax.nn.softmax(logits)]  # a dense layer caches its input
    return Snapshot([score(params, *part) for part in parts], responses, matrices)


def check_gradients(training: LiveTraining) -> GradientCheck:
    """Uses random parameters, because the run's own could hide a mistake: they may all be 0."""
    random = np.random.default_rng(0)
    params = jax.tree.map(lambda array: random.normal(size=array.shape), training.state[0])
    return compare_gradients(net.build_model(training.network), training.points.train[0], params)


def as_script(training: LiveTraining) -> str:
    """Python that repeats the run. It starts with the very code that the page trains with."""
    return f"{inspect.getsource(net)}\n\n{_SCRIPT.format(run=training)}"
