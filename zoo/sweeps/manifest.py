"""The description of a sweep, which is stored as `sweep.json`."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from zoo.errors import InputError
from zoo.support.display import Row
from zoo.support.files import read_versioned, write_json
from zoo.sweeps import migration
from zoo.sweeps.search import Point, json_label

FORMAT_VERSION = 3
MANIFEST, RESULTS, BEST, TRIALS = "sweep.json", "results", "best", "trials.csv"
PLOTS = ("leaderboard.png", "curves.png", "heat-map.png")


@dataclass(frozen=True)
class Manifest:
    """The contents of `sweep.json`."""

    data_sha256: str
    options: dict[str, Any]
    """The fixed options, which apply to every trial."""
    swept: tuple[str, ...]
    repeats: int
    """The number of trials per setting: seeds × folds."""
    halving: bool
    rungs: int
    ranked_by: str
    trials: tuple[Row, ...]
    """One row per trial, ordered by setting, then seed, then fold."""
    ids: tuple[str, ...]
    """Each trial's storage key: a digest of everything that determines its result.

    If `evaluate`'s cost is scored on the training data, `+` and a digest of that code follow.
    """
    columns: tuple[str, ...]
    """The cost columns that every row has, even if its trial diverged."""
    chosen: tuple[Point, ...] = ()
    """The settings that an adaptive search has chosen so far."""
    brackets: tuple[int, ...] = ()
    """The number of those settings up to the end of each bracket."""
    maximize: bool = False
    """Whether a higher `ranked_by` is better."""
    validation_rows: int | None = None
    """The number of validation rows over all folds, if a network's validation cost is ranked."""
    format_version: int = FORMAT_VERSION

    @property
    def settings(self) -> range:
        return range(len(self.trials) // self.repeats)

    def trials_of(self, setting: int) -> range:
        return range(setting * self.repeats, (setting + 1) * self.repeats)

    def conflict_with(self, requested: Manifest, among: Container[str] | None = None) -> str | None:
        """Explains why `requested` lacks one of this sweep's trials. None if it has them all.

        If `among` is given, only the trials with those ids are considered.
        """
        if self.halving != requested.halving:
            return f"it was run {'with' if self.halving else 'without'} --halving"
        rows = dict(zip(self.ids, self.trials, strict=True))
        ids = [identity for identity in self.ids if among is None or identity in among]
        # A stored trial that lacks only `evaluate`'s cost still matches, and is retrained.
        matching_ids = [{identity, identity.partition("+")[0]} for identity in requested.ids]
        requested_ids, stored_ids = set().union(*matching_ids), set(ids)
        missing = next((identity for identity in ids if identity not in requested_ids), None)
        if missing is None:
            return None
        if self.data_sha256 != requested.data_sha256:
            return "it was trained on different data"

        old = self.options | rows[missing]
        changes_by_new_trial = [
            _changes(old, requested.options | row)
            for row, candidates in zip(requested.trials, matching_ids, strict=True)
            if stored_ids.isdisjoint(candidates)
        ]
        if not changes_by_new_trial:
            return f"it has {len(ids):,} trials, not {len(requested.trials):,}"
        closest = min(changes_by_new_trial, key=len)
        return closest[0] if closest else "its code, or the version of JAX, was different"


def _changes(old: Row, new: Row) -> list[str]:
    return [
        f"its {name} was {old.get(name, 'unset')}, not {new.get(name, 'unset')}"
        for name in old | new
        if old.get(name) != new.get(name) and name not in ("trial", "setting")
    ]


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a sweep: it has no {MANIFEST}.")
    stored = read_versioned(folder / MANIFEST, Manifest, FORMAT_VERSION, migration.FOR_MANIFEST)
    rows = stored.options, *stored.trials
    options, *trials = ({name: json_label(value) for name, value in row.items()} for row in rows)
    return replace(stored, options=options, trials=tuple(trials))


def stored_manifest(folder: Path | None) -> Manifest | None:
    return read_manifest(folder) if folder and (folder / MANIFEST).exists() else None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_json(folder / MANIFEST, vars(manifest))
