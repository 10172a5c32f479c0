"""Scores laid out for reading: a row for each metric."""

import math
from collections.abc import Mapping
from typing import Any

from zoo.display import number
from zoo.metrics.scores import Scores


def table(
    scores: Mapping[str, Scores], rows: Mapping[str, int], headline: str
) -> tuple[list[str], list[list[Any]]]:
    """Only the training rows go without intervals, if there are others. The baseline is the last's.

    `cost` is left out: with a penalty or class weights in it, it cannot be compared across parts.
    """
    last = list(scores.values())[-1]
    names = [name for name in dict.fromkeys([headline, *last]) if name != "cost"]

    def cell(part: str, name: str) -> str:
        text, (low, high) = number(scores[part][name]), scores[part].intervals[name]
        is_bare = math.isnan(low) or (part == "train" and len(scores) > 1)
        return text if is_bare else f"{text} ({number(low)} to {number(high)})"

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
