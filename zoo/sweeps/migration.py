"""A sweep's files of format 1, in the form of format 2. There a trial's number is its id."""

from pathlib import Path
from typing import Any

import numpy as np

from zoo.engine import Outcome
from zoo.files import read_spare
from zoo.sweeps.halving import FACTOR

_COSTS = ("train_cost", "validation_cost")


def manifest(old: dict[str, Any]) -> dict[str, Any]:
    return old | {
        "halving": old["rungs"] > 1,
        "ranked_by": _COSTS[old["validated"]],
        "columns": _COSTS[: 1 + old["validated"]],
        "ids": [str(row["trial"]) for row in old["trials"]],
    }


def chunk(rungs: int, old: dict[str, Any]) -> dict[str, Any]:
    records = [
        found
        | {
            "id": str(found["trial"]),
            "shortened_by": FACTOR ** (rungs - 1 - found["rung"]),
            "scores": {name: found[name] for name in _COSTS if found[name] is not None},
        }
        for found in old["records"]
    ]
    return old | {"records": records}


def outcome(results: Path, identity: str, scores: dict[str, Any]) -> Outcome | None:
    """Only a trial that might have won has one."""
    arrays = read_spare(results / f"trial-{identity}.npz")
    if arrays is None:
        return None
    costs, validation_costs = arrays.pop("costs"), arrays.pop("validation_costs", np.zeros(0))
    length, kept_block = int(arrays.pop("block_length")), int(arrays.pop("kept_block"))
    ends = np.minimum(np.arange(1, len(validation_costs) + 1) * length, len(costs))
    kept_step = min((kept_block + 1) * length, len(costs))
    del arrays["train_cost"]
    return Outcome(costs, ends, validation_costs, kept_step, scores, lambda: arrays)
