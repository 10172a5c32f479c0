"""Every option, declared once. Python, the command, TOML files and the estimators follow it.

Nothing heavy is imported here, so `zoo --help` loads no JAX.
"""

from zoo.config.kinds import Kind
from zoo.config.options import (
    FEATURES,
    MAX_STEPS,
    MAX_TRIALS,
    OPTIONS,
    PRETRAINED,
    STOPPING_SHARE,
    Config,
    Decision,
    Hosts,
    Keywords,
    Network,
    Option,
    Prediction,
    Reading,
    Results,
    Search,
    TableFormat,
    Training,
    declared,
)

__all__ = [
    "FEATURES",
    "MAX_STEPS",
    "MAX_TRIALS",
    "OPTIONS",
    "PRETRAINED",
    "STOPPING_SHARE",
    "Config",
    "Decision",
    "Hosts",
    "Keywords",
    "Kind",
    "Network",
    "Option",
    "Prediction",
    "Reading",
    "Results",
    "Search",
    "TableFormat",
    "Training",
    "declared",
]
