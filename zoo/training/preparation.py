"""The first stage of a training: check the options, read the data, and hold rows out."""

from collections.abc import Mapping
from typing import Any

from zoo.config import Config, Keywords, Reading
from zoo.data import Dataset, Source, Target, read, split
from zoo.data.features.extremes import review_extremes
from zoo.support.keywords import checked, select_options
from zoo.training import network

MIN_ROWS_TO_VALIDATE = 20
_MAX_VALIDATION_ROWS = 20_000


def split_keywords(keywords: Mapping[str, Any]) -> tuple[Config, Reading]:
    """Validates the keywords, and separates the training options from the reading options."""
    given = checked(keywords, Keywords)
    network.require_known_names(select_options(given, Config))
    return select_options(given, Config), select_options(given, Reading)


def read_training_data(source: Source, reading: Reading, options: Config) -> tuple[Dataset, Target]:
    dataset = read(source, **reading)
    target = network.read_target(dataset, options)
    target.with_threshold(options.get("threshold"))  # reject a bad threshold before training
    return review_extremes(dataset, target), target


def validation_fraction(options: Config, rows: int) -> float:
    if options.get("recipe") == "textbook" or rows < MIN_ROWS_TO_VALIDATE:
        return options.get("validation", 0.0)
    return options.get("validation", min(0.1, _MAX_VALIDATION_ROWS / rows))


def hold_out(data: Dataset, target: Target, options: Config) -> tuple[Dataset, Dataset | None]:
    """The split ignores the seed, so that every trial of a sweep is scored on the same rows."""
    fraction = validation_fraction(options, len(data))
    return split(data, fraction, stratify=target.task == "classes") if fraction else (data, None)
