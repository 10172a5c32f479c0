"""The options: each one's type, its kind of value, and its line of help."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Annotated, Any, TypeAlias, TypedDict

from zoo.config import kinds
from zoo.config.kinds import NAME, NAMES, PATH, SWITCH, TEXT, Kind, choice, number, whole

MAX_STEPS = 10_000_000
MAX_TRIALS = 200_000
STOPPING_SHARE = 0.1
"""Of the training rows: set aside to choose the best epoch."""
PRETRAINED = ("resnet18", "resnet50")
FEATURES = ("patches", "pixels", *PRETRAINED)

Names: TypeAlias = str | int | Sequence[str | int]


@dataclass(frozen=True)
class Option:
    kind: Kind
    help: str
    sweepable: bool = True


def _fixed(kind: Kind, help: str) -> Option:
    """One that cannot be swept, as trials that differed in it could not be compared."""
    return Option(kind, help, sweepable=False)


def _positive(example: str) -> Kind:
    return number(f"above 0, such as {example}", lambda x: x > 0)


def _not_negative(example: str) -> Kind:
    return number(f"of 0 or more, such as {example}", lambda x: x >= 0)


def _share(example: str) -> Kind:
    return number(f"from 0 to below 1, such as {example}", lambda x: 0 <= x < 1)


def _probability(example: str) -> Kind:
    return number(f"between 0 and 1, such as {example}", lambda x: 0 < x < 1)


def _is_optax(value: Any) -> bool:
    return callable(value) or (hasattr(value, "init") and hasattr(value, "update"))


class Network(TypedDict, total=False):
    """the network"""

    model: Annotated[
        str,
        Option(
            choice("logistic", "one-vs-all", "softmax", "age", "two-layer", "deep"),
            "logistic, one-vs-all, softmax, age, two-layer or deep",
        ),
    ]
    hidden: Annotated[int | Sequence[int], Option(kinds.WIDTHS, "such as 20,7,5")]
    conv: Annotated[
        int | Sequence[int],
        Option(kinds.WIDTHS, "channels, such as 16,32: each a 3x3 convolution and 2x2 max pooling"),
    ]
    dropout: Annotated[float, Option(_share("0.2"), "the share of hidden units to drop")]
    batch_norm: Annotated[bool, Option(SWITCH, "normalise each hidden layer over the batch")]
    activation: Annotated[
        str | Sequence[str],
        Option(
            kinds.NAME_A_LAYER,
            "relu, leaky-relu, gelu, softplus, tanh, sigmoid, linear: one, or one a hidden layer",
        ),
    ]
    output: Annotated[
        str, Option(NAME, "sigmoid, softmax, relu or linear (from the model and the target)")
    ]
    loss: Annotated[
        str, Option(NAME, "cross-entropy, squared, absolute or huber (from the output)")
    ]
    huber_delta: Annotated[
        float, Option(_positive("1"), "the error, in the scaled target, where huber turns (1)")
    ]
    slope_at_zero: Annotated[int, Option(whole(0, 1), "ReLU's slope at exactly 0: 0 or 1 (0)")]
    wire: Annotated[
        Mapping[str, Sequence[str]],
        Option(kinds.UNITS, "a hidden unit that sees only these inputs; repeat it for each unit"),
    ]
    recipe: Annotated[
        str,
        Option(
            choice("auto", "textbook"),
            "auto (the default) or textbook: it fills in what is left out",
        ),
    ]


class Training(TypedDict, total=False):
    """the training"""

    init: Annotated[
        str | PathLike[str] | Mapping[str, Any],
        Option(NAME, "he, xavier, small, zeros, or an .npz file of W1, b1, ..."),
    ]
    gradients: Annotated[
        str, Option(choice("autodiff", "manual"), "autodiff (the default) or manual")
    ]
    optimizer: Annotated[
        str | tuple[Any, ...] | Callable[..., Any],
        Option(
            choice("gd", "momentum", "rmsprop", "adam", "adamw", also=_is_optax),
            "gd, momentum, rmsprop, adam or adamw",
        ),
    ]
    lr: Annotated[float, Option(_positive("0.01"), "the learning rate")]
    l2: Annotated[
        float, Option(_not_negative("1e-4"), "adds l2/2 times the squared weights to the cost")
    ]
    weight_decay: Annotated[
        float, Option(_not_negative("0.1"), "adamw shrinks each weight by lr times this a step")
    ]
    beta1: Annotated[float, Option(_share("0.9"), "the decay of the gradients' average (0.9)")]
    beta2: Annotated[float, Option(_share("0.99"), "the decay of their squares' average")]
    epsilon: Annotated[float, Option(_positive("1e-8"), "added to the root of that (1e-8)")]
    steps: Annotated[int, Option(whole(1, MAX_STEPS), "how many updates")]
    epochs: Annotated[int, Option(whole(1, MAX_STEPS), "or how many passes over the data")]
    batch_size: Annotated[int, Option(whole(1, 2**31 - 1), "rows a step")]
    schedule: Annotated[
        str, Option(choice("constant", "cosine"), "the rate over time: constant or cosine")
    ]
    validation: Annotated[
        float, Option(_share("0.2"), "the share of rows to hold out, such as 0.2")
    ]
    keep: Annotated[
        str, Option(choice("best", "last"), "the last parameters, or the best on rows set aside")
    ]
    augment: Annotated[
        str,
        Option(
            choice("none", "flip", "shift", "both"), "images under --conv: none, flip, shift, both"
        ),
    ]
    scale: Annotated[bool, Option(SWITCH, "scale the inputs and the target")]
    class_weight: Annotated[
        str | Mapping[Any, float], Option(kinds.CLASS_WEIGHTS, "balanced, or such as cat=3,dog=1")
    ]
    seed: Annotated[int, Option(whole(0, 2**32 - 1), "for the init and the order of batches (0)")]
    dtype: Annotated[str, Option(choice("float32", "float64"), "float32 (the default) or float64")]
    precision: Annotated[
        str,
        Option(
            choice("full", "fast"), "full (the default), or fast: rounded products on a GPU or TPU"
        ),
    ]
    gram: Annotated[bool, Option(SWITCH, "the exact shortcut for more features than rows (on)")]


class _Features(TypedDict, total=False):
    """Both reading and training need it, as it sets the size at which images are read."""

    features: Annotated[
        str,
        Option(
            choice(*FEATURES),
            "of images: patches (the default), pixels, or resnet18 or resnet50 (downloaded once)",
        ),
    ]


class TableFormat(TypedDict, total=False):
    """how a table is written (needed only where a message asks)"""

    header: Annotated[
        bool, _fixed(SWITCH, "whether the first row names the columns; if not, they are 1, 2, ...")
    ]
    encoding: Annotated[str, _fixed(NAME, "such as cp1252 or utf-16 (utf-8)")]
    decimal: Annotated[str, _fixed(choice("point", "comma"), "the decimal mark: point or comma")]
    dates: Annotated[
        str, _fixed(choice("day-first", "month-first"), "01/02/24 is day-first or month-first")
    ]
    missing: Annotated[Names, _fixed(kinds.TEXTS, "a cell that means no value; repeatable")]


class Reading(TableFormat, _Features, total=False):
    """what to learn from the data"""

    target: Annotated[Names, _fixed(NAMES, "the column or columns to predict")]
    columns: Annotated[Names, Option(NAMES, "use only these input columns")]
    drop: Annotated[Names, Option(NAMES, "leave these columns out")]
    categories: Annotated[Names, Option(NAMES, "columns of codes, such as zip codes")]
    where: Annotated[
        Mapping[str, object],
        _fixed(kinds.CONDITIONS, "use only the rows with this value in this column; repeatable"),
    ]
    group: Annotated[str, _fixed(TEXT, "rows that share this column's value are never split up")]
    time: Annotated[str, _fixed(TEXT, "validate on the latest rows, by this column of dates")]
    classes: Annotated[Names, _fixed(NAMES, "use only the rows of these classes")]
    positive: Annotated[str | int, _fixed(TEXT, "learn this class against the rest")]
    image_size: Annotated[
        int | tuple[int, int], Option(kinds.IMAGE_SIZE, "resize images: 64, or 80x60 (width first)")
    ]


class Decision(TypedDict, total=False):
    """the decision"""

    threshold: Annotated[
        float,
        _fixed(_probability("0.3"), "answer the second of two classes above this probability"),
    ]


class Prediction(Decision, total=False):
    """the predictions"""

    include: Annotated[Names, _fixed(NAMES, "copy these input columns into the output")]
    interval: Annotated[
        float, _fixed(_probability("0.9"), "add low and high, which hold a quantity this often")
    ]


class Config(Network, Training, Decision, _Features, total=False):
    """What a user may ask of a training. Whatever is left out comes from the recipe."""


class Keywords(Config, Reading, total=False):
    """What `train` and `sweep` take: how to read the data, and how to train on it."""


class Results(TypedDict, total=False):
    """the results"""

    test: Annotated[Any, _fixed(PATH, "data to score the finished model on")]
    out: Annotated[Any, _fixed(PATH, "the folder that they go in (required)")]
    overwrite: Annotated[bool, _fixed(SWITCH, "replace another model that is there")]


class Search(TypedDict, total=False):
    """the search"""

    seeds: Annotated[int, _fixed(whole(1, MAX_TRIALS), "average over N seeds")]
    folds: Annotated[int, _fixed(whole(2, 100), "N-fold cross-validation")]
    random: Annotated[int, _fixed(whole(1, MAX_TRIALS), "draw N settings, not the grid")]
    adaptive: Annotated[int, _fixed(whole(1, 2000), "have Optuna choose N settings")]
    halving: Annotated[bool, _fixed(SWITCH, "stop poor settings early")]


class Hosts(TypedDict, total=False):
    """several hosts, sharing --out"""

    distributed: Annotated[bool, _fixed(SWITCH, "under srun or mpirun, or on a TPU pod")]
    coordinator: Annotated[str, _fixed(NAME, "or by hand: host 0's HOST:PORT,")]
    hosts: Annotated[int, _fixed(whole(1, 100_000), "how many there are,")]
    host_index: Annotated[int, _fixed(whole(0, 99_999), "and which this is, from 0")]


def declared(*groups: type) -> dict[str, Option]:
    return {
        name: annotation.__metadata__[0]
        for group in groups
        for name, annotation in group.__annotations__.items()
    }


OPTIONS = declared(Keywords, Prediction, Results, Search, Hosts)
