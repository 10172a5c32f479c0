"""Converts a sweep's files from older formats. In format 1, a trial's id is its number."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from zoo.engine import Outcome
from zoo.support.files import read_npz_or_none
from zoo.sweeps.halving import FACTOR

_COSTS = ("train_cost", "validation_cost")


def _manifest_1_to_2(old: dict[str, Any]) -> dict[str, Any]:
    return old | {
        "halving": old["rungs"] > 1,
        "ranked_by": _COSTS[old["validated"]],
        "columns": _COSTS[: 1 + old["validated"]],
        "ids": [str(row["trial"]) for row in old["trials"]],
    }


def _manifest_2_to_3(old: dict[str, Any]) -> dict[str, Any]:
    return old | {"maximize": not old["ranked_by"].endswith("_cost")}


FOR_MANIFEST = {1: _manifest_1_to_2, 2: _manifest_2_to_3}


def for_chunks(manifest_version: int, rungs: int) -> dict[int, Any]:
    """Returns the migrations of result files. Format 2 results change only once resumed."""
    resumed = {2: _chunk_for_resuming} if manifest_version > 2 else {}
    return {1: partial(_chunk_1_to_2, rungs), **resumed}


def _chunk_for_resuming(old: dict[str, Any]) -> dict[str, Any]:
    """Drops the trials that diverged with a finite cost, so that they are trained again.

    Format 2 stored no scores for any cost that rose a hundredfold, which a user's loss may do.
    """

    def is_final(record: dict[str, Any]) -> bool:
        return bool(record["scores"]) or all(t < record["steps"] - 1 for t, _ in record["curve"])

    return old | {"records": [r | {"unstable": False} for r in old["records"] if is_final(r)]}


def _chunk_1_to_2(rungs: int, old: dict[str, Any]) -> dict[str, Any]:
    records = [
        record
        | {
            "id": str(record["trial"]),
            "shortened_by": FACTOR ** (rungs - 1 - record["rung"]),
            "scores": {name: record[name] for name in _COSTS if record[name] is not None},
        }
        for record in old["records"]
    ]
    return old | {"records": records}


def outcome(results: Path, key: tuple[str, int], scores: dict[str, Any]) -> Outcome | None:
    """Reads a format 1 outcome, which exists only for a full-length trial that might have won."""
    identity, shortened_by = key
    arrays = read_npz_or_none(results / f"trial-{identity}.npz") if shortened_by == 1 else None
    if arrays is None:
        return None
    costs, validation_costs = arrays.pop("costs"), arrays.pop("validation_costs", np.zeros(0))
    length, kept_block = int(arrays.pop("block_length")), int(arrays.pop("kept_block"))
    ends = np.minimum(np.arange(1, len(validation_costs) + 1) * length, len(costs))
    kept_step = min((kept_block + 1) * length, len(costs))
    del arrays["train_cost"]
    return Outcome(costs, ends, validation_costs, kept_step, scores, lambda: arrays)
