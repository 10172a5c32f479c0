"""Every option, declared once with its type, its valid values and its help text.

The Python API, the command line, TOML files and the scikit-learn estimators all use these
declarations. An option is written `name: Annotated[type, kind, help]`, and a group's docstring is
its heading in `--help`. Nothing heavy is imported here, so `zoo --help` does not load JAX.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Annotated, Any, TypeAlias, TypedDict

from zoo.config import kinds
from zoo.config.kinds import NAME, NAMES, PATH, SWITCH, Kind, choice, integer, number

MAX_STEPS = 10_000_000
MAX_TRIALS = 200_000
MAX_ADAPTIVE = 20_000
EARLY_STOPPING_FRACTION = 0.1
"""The fraction of the training rows that is held out to choose the best epoch."""
PRETRAINED = ("resnet18", "resnet50")

COMMON_OPTIONS = (
    *("out", "test", "target", "drop", "model", "hidden", "activation"),
    *("gradients", "lr", "l2", "epochs", "batch_size"),
    *("seeds", "folds", "random", "halving", "threshold", "include", "interval"),
)
"""The options that `--help` shows, for the commands that have them. `--help-all` shows all."""

Names: TypeAlias = str | int | Sequence[str | int]


@dataclass(frozen=True)
class Option:
    kind: Kind
    help: str
    sweepable: bool


def _positive(example: str) -> Kind:
    return number(f"above 0, such as {example}", lambda x: x > 0)


def _non_negative(example: str) -> Kind:
    return number(f"of 0 or more, such as {example}", lambda x: x >= 0)


def _fraction(example: str) -> Kind:
    return number(f"from 0 to below 1, such as {example}", lambda x: 0 <= x < 1)


def _probability(example: str) -> Kind:
    return number(f"between 0 and 1, such as {example}", lambda x: 0 < x < 1)


def _is_optax(value: Any) -> bool:
    return callable(value) or (hasattr(value, "init") and hasattr(value, "update"))


class Network(TypedDict, total=False):
    """network"""

    model: Annotated[
        str, choice("logistic", "one-vs-all", "softmax", "age", "two-layer", "deep"), "model type"
    ]
    hidden: Annotated[int | Sequence[int], kinds.WIDTHS, "hidden layer sizes, as in 20,7,5"]
    conv: Annotated[int | Sequence[int], kinds.WIDTHS, "channels per convolution, as in 16,32"]
    dropout: Annotated[float, _fraction("0.2"), "dropout rate of the hidden layers"]
    batch_norm: Annotated[bool, SWITCH, "use batch normalisation in the hidden layers"]
    activation: Annotated[
        str | Sequence[str],
        kinds.NAME_PER_LAYER,
        "relu, leaky-relu, gelu, softplus, tanh, sigmoid or linear; "
        "give one, or one per hidden layer",
    ]
    output: Annotated[str, NAME, "output activation: sigmoid, softmax, relu or linear"]
    loss: Annotated[str, NAME, "loss function: cross-entropy, squared, absolute or huber"]
    huber_delta: Annotated[
        float, _positive("1"), "Huber's delta, in units of the scaled target (default: 1)"
    ]
    slope_at_zero: Annotated[int, integer(0, 1), "ReLU's derivative at 0: 0 (default) or 1"]
    wire: Annotated[
        Mapping[str, Sequence[str]],
        kinds.UNITS,
        "connect a hidden unit to these inputs only; repeat for each unit",
    ]
    recipe: Annotated[
        str, choice("auto", "textbook"), "set of defaults for omitted options (default: auto)"
    ]


class Training(TypedDict, total=False):
    """training"""

    init: Annotated[
        str | PathLike[str] | Mapping[str, Any],
        NAME,
        "initial weights: he, xavier, small, zeros, or an .npz file of W1, b1, ...",
    ]
    gradients: Annotated[
        str, choice("autodiff", "manual"), "how to compute gradients (default: autodiff)"
    ]
    optimizer: Annotated[
        str | tuple[Any, ...] | Callable[..., Any],
        choice("gd", "momentum", "rmsprop", "adam", "adamw", also=_is_optax),
        "optimisation algorithm",
    ]
    lr: Annotated[float, _positive("0.01"), "learning rate"]
    l2: Annotated[float, _non_negative("1e-4"), "L2 penalty: adds l2/2 * sum(W**2) to the cost"]
    weight_decay: Annotated[float, _non_negative("0.1"), "AdamW's decoupled weight decay"]
    beta1: Annotated[
        float, _fraction("0.9"), "decay rate of the gradient's first moment (default: 0.9)"
    ]
    beta2: Annotated[float, _fraction("0.99"), "decay rate of the gradient's second moment"]
    epsilon: Annotated[float, _positive("1e-8"), "Adam's and RMSProp's epsilon (default: 1e-8)"]
    steps: Annotated[int, integer(1, MAX_STEPS), "number of updates (instead of --epochs)"]
    epochs: Annotated[int, integer(1, MAX_STEPS), "number of passes over the training data"]
    batch_size: Annotated[int, integer(1, 2**31 - 1), "batch size"]
    schedule: Annotated[str, choice("constant", "cosine"), "learning rate schedule"]
    validation: Annotated[
        float, _fraction("0.2"), "fraction of the rows to hold out for validation"
    ]
    keep: Annotated[str, choice("best", "last"), "which epoch's parameters to keep"]
    augment: Annotated[
        str, choice("none", "flip", "shift", "both"), "image augmentation, with --conv"
    ]
    scale: Annotated[bool, SWITCH, "scale the inputs and the target"]
    class_weight: Annotated[
        str | Mapping[Any, float], kinds.CLASS_WEIGHTS, "balanced, or weights as in cat=3,dog=1"
    ]
    seed: Annotated[
        int, integer(0, 2**32 - 1), "seed for initialisation and shuffling (default: 0)"
    ]
    dtype: Annotated[str, choice("float32", "float64"), "data type (default: float32)"]
    precision: Annotated[
        str, choice("full", "fast"), "matmul precision on a GPU or TPU (default: full)"
    ]
    gram: Annotated[bool, SWITCH, "use the Gram matrix if features outnumber rows (default: on)"]


class _Features(TypedDict, total=False):
    """Part of both `Reading` and `Config`, because it sets the size at which images are read."""

    features: Annotated[
        str,
        choice("patches", "pixels", *PRETRAINED),
        "image features (default: patches); a ResNet is downloaded once",
    ]


class TableFormat(TypedDict, total=False):
    """table format (detected automatically where possible)"""

    header: Annotated[
        bool, SWITCH, "whether the first row is a header; if not, columns are named 1, 2, ..."
    ]
    encoding: Annotated[str, NAME, "text encoding, such as cp1252 (default: utf-8)"]
    decimal: Annotated[str, choice("point", "comma"), "decimal separator"]
    dates: Annotated[str, choice("day-first", "month-first"), "how to read 01/02/24"]
    missing: Annotated[Names, kinds.TEXTS, "text that marks a missing value; repeatable"]


class Reading(TableFormat, _Features, total=False):
    """data"""

    target: Annotated[Names, NAMES, "column or columns to predict"]
    columns: Annotated[Names, NAMES, "use only these input columns"]
    drop: Annotated[Names, NAMES, "columns to exclude from the inputs"]
    categories: Annotated[Names, NAMES, "columns to treat as categorical"]
    where: Annotated[
        Mapping[str, object],
        kinds.CONDITIONS,
        "use only the rows with this value in this column; repeatable",
    ]
    group: Annotated[str, NAME, "column whose groups of rows are never split across sets"]
    time: Annotated[str, NAME, "date column; the latest rows are used for validation"]
    classes: Annotated[Names, NAMES, "use only the rows of these classes"]
    positive: Annotated[str | int, NAME, "classify this class against all the others"]
    image_size: Annotated[
        int | tuple[int, int], kinds.IMAGE_SIZE, "resize images: 64, or 80x60 (width first)"
    ]


class Decision(TypedDict, total=False):
    """classification"""

    threshold: Annotated[
        float, _probability("0.3"), "probability above which the positive class is predicted"
    ]


class Prediction(Decision, total=False):
    """predictions"""

    include: Annotated[Names, NAMES, "copy these input columns into the output"]
    interval: Annotated[float, _probability("0.9"), "add a prediction interval with this coverage"]


class Config(Network, Training, Decision, _Features, total=False):
    """The options of one training run. The recipe supplies any that are omitted."""


class Keywords(Config, Reading, total=False):
    """The keyword arguments of `train` and `sweep`: how to read the data and how to train."""


class Results(TypedDict, total=False):
    """output"""

    test: Annotated[Any, PATH, "test data on which to score the final model"]
    out: Annotated[Any, PATH, "output directory (required)"]
    overwrite: Annotated[bool, SWITCH, "replace an existing model in the output directory"]


class Search(TypedDict, total=False):
    """search"""

    seeds: Annotated[int, integer(1, MAX_TRIALS), "average each setting over N seeds"]
    folds: Annotated[int, integer(2, 100), "use N-fold cross-validation"]
    random: Annotated[int, integer(1, MAX_TRIALS), "try N random settings"]
    adaptive: Annotated[
        int, integer(1, MAX_ADAPTIVE), "try N settings, each chosen from the results so far"
    ]
    halving: Annotated[bool, SWITCH, "stop poor settings early by successive halving"]
    timeout: Annotated[
        float, number("above 0", lambda x: x > 0), "stop after X seconds; the same command resumes"
    ]


class Hosts(TypedDict, total=False):
    """multiple hosts (all must share the --out directory)"""

    distributed: Annotated[bool, SWITCH, "detect the hosts from srun, mpirun or a TPU pod"]
    coordinator: Annotated[str, NAME, "HOST:PORT of host 0, for a manual launch"]
    hosts: Annotated[int, integer(1, 100_000), "number of hosts, for a manual launch"]
    host_index: Annotated[int, integer(0, 99_999), "index of this host, starting at 0"]


_SWEEPABLE = {
    *(name for group in (Network, Training, _Features) for name in group.__annotations__),
    *("columns", "drop", "categories", "image_size"),
}
"""Trials that differ in any other option would not be comparable."""

OPTIONS = {
    name: Option(annotation.__metadata__[0], annotation.__metadata__[1], name in _SWEEPABLE)
    for group in (Keywords, Prediction, Results, Search, Hosts)
    for name, annotation in group.__annotations__.items()
}
