"""Opens sweeps that were stored in older formats. No other module knows how they differ.

In format 1 (release 0.1.0), a trial's id is its number. That release encoded data differently, so
its trials cannot be ranked with new ones, and its sweeps are read-only.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.engine import Outcome
from zoo.errors import InputError
from zoo.support.files import read_npz_or_none
from zoo.sweeps.halving import step_divisors

if TYPE_CHECKING:
    from zoo.sweeps.manifest import Manifest

_COSTS = ("train_cost", "validation_cost")


def _manifest_1_to_2(old: dict[str, Any]) -> dict[str, Any]:
    return old | {
        "halving": old["rungs"] > 1,
        "ranked_by": _COSTS[old["validated"]],
        "columns": _COSTS[: 1 + old["validated"]],
        "ids": [str(row["trial"]) for row in old["trials"]],
    }


def _manifest_2_to_3(old: dict[str, Any]) -> dict[str, Any]:
    # An adaptive search trained every setting in full, as a bracket of one does.
    brackets = list(range(1, len(old.get("chosen", ())) + 1))
    return old | {"maximize": not old["ranked_by"].endswith("_cost"), "brackets": brackets}


FOR_MANIFEST = {1: _manifest_1_to_2, 2: _manifest_2_to_3}


def for_chunks(manifest_version: int, rungs: int) -> dict[int, Any]:
    """Returns the migrations of result files. Those of format 2 apply only on resuming."""
    resumed = {2: _chunk_for_resuming} if manifest_version > 2 else {}
    return {1: partial(_chunk_1_to_2, rungs), **resumed}


def _chunk_for_resuming(old: dict[str, Any]) -> dict[str, Any]:
    """Drops the results that cannot be ranked with new ones, so that they are trained again.

    Format 2 stored no scores for any cost that rose a hundredfold, which a user's loss may do. Its
    shortened runs had a shortened learning rate schedule, and were not the start of a full run.
    """

    def is_final(record: dict[str, Any]) -> bool:
        overflowed = all(t < record["steps"] - 1 for t, _ in record["curve"])
        return record["shortened_by"] == 1 and (bool(record["scores"]) or overflowed)

    return old | {"records": [r | {"unstable": False} for r in old["records"] if is_final(r)]}


def _chunk_1_to_2(rungs: int, old: dict[str, Any]) -> dict[str, Any]:
    records = [
        record
        | {
            "id": str(record["trial"]),
            "shortened_by": step_divisors(rungs)[record["rung"]],
            "scores": {name: record[name] for name in _COSTS if record[name] is not None},
        }
        for record in old["records"]
    ]
    return old | {"records": records}


def read_old_outcome(results: Path, key: tuple[str, int], scores: dict[str, Any]) -> Outcome | None:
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


def is_read_only(stored: Manifest) -> bool:
    return stored.format_version == 1


def retraining_hint(stored: Manifest) -> str:
    return " Use another --out, since release 0.1.0 wrote this one." if is_read_only(stored) else ""


def require_unchanged(folder: Path, stored: Manifest, requested: Manifest, finished: bool) -> None:
    """Raises unless a read-only sweep is finished, and `requested` asks for exactly its trials."""
    # Compare only the options that the user gave, because the defaults have changed.
    given = {*stored.swept, *requested.swept, *stored.options, *requested.options, "seed", "fold"}

    def comparable(manifest: Manifest) -> Manifest:
        rows = (manifest.options | row for row in manifest.trials)
        trials = tuple({name: row.get(name) for name in sorted(given)} for row in rows)
        ids = tuple(repr((manifest.data_sha256, row)) for row in trials)
        return replace(manifest, options={}, trials=trials, ids=ids, halving=manifest.rungs > 1)

    conflict = comparable(stored).conflict_with(comparable(requested))
    if not conflict and (len(requested.ids) > len(stored.ids) or not finished):
        conflict = "it is unfinished or has fewer trials, and data is now encoded differently"
    if conflict:
        raise InputError(
            f"{folder} holds a sweep from release 0.1.0 that cannot be resumed or extended: "
            f"{conflict}. Open it with zoo.load_sweep, or choose another --out."
        )
