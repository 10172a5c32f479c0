"""Formats scores as a table with one row per metric."""

import math
from collections.abc import Mapping
from typing import Any

from zoo.display import number
from zoo.metrics.scores import Scores


def table(
    scores: Mapping[str, Scores], rows: Mapping[str, int], headline: str
) -> tuple[list[str], list[list[Any]]]:
    """Returns a header and rows, with one column per split and the baseline of the last split.

    Training scores have no intervals unless they are the only scores. `cost` is omitted: it may
    include a penalty or class weights, so it cannot be compared across splits.
    """
    last = list(scores.values())[-1]
    names = [name for name in dict.fromkeys([headline, *last]) if name != "cost"]

    def cell(part: str, name: str) -> str:
        text, (low, high) = number(scores[part][name]), scores[part].intervals[name]
        omit_interval = math.isnan(low) or (part == "train" and len(scores) > 1)
        return text if omit_interval else f"{text} ({number(low)} to {number(high)})"

    body = [
        [
            name.replace("_", " "),
            *(cell(part, name) for part in scores),
            number(last.baseline[name]),
        ]
        for name in names
    ]
    header = ["metric", *(part.replace("_", " ") for part in scores), "baseline"]
    return header, [*body, ["rows", *(f"{rows[p]:,}" for p in scores), ""]]
