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
    Config,
    Hosts,
    Keywords,
    Network,
    Option,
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
    "Config",
    "Hosts",
    "Keywords",
    "Kind",
    "Network",
    "Option",
    "Reading",
    "Results",
    "Search",
    "TableFormat",
    "Training",
    "declared",
]
