"""The description of a sweep, and the checks that it may use an output directory."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from zoo.errors import InputError
from zoo.support.display import Row
from zoo.support.files import read_versioned, require_writable, write_json
from zoo.sweeps import migration
from zoo.sweeps.search import Point, json_label

FORMAT_VERSION = 3
MANIFEST, RESULTS, BEST, TRIALS = "sweep.json", "results", "best", "trials.csv"
PLOTS = ("leaderboard.png", "curves.png", "heat-map.png")

Recorded = Callable[["Manifest"], set[str]]
"""Returns the ids of a stored sweep's trials that have results."""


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
    maximize: bool = False
    """Whether a higher `ranked_by` is better."""
    validation_rows: int | None = None
    """The total over all folds. Set only if ranking by a cost comparable to `train_cost`."""
    format_version: int = FORMAT_VERSION

    @property
    def settings(self) -> range:
        return range(len(self.trials) // self.repeats)

    def trials_of(self, setting: int) -> range:
        return range(setting * self.repeats, (setting + 1) * self.repeats)


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a sweep: it has no {MANIFEST}. Give a sweep's --out.")
    stored = read_versioned(folder / MANIFEST, Manifest, FORMAT_VERSION, migration.FOR_MANIFEST)
    rows = stored.options, *stored.trials
    options, *trials = ({name: json_label(value) for name, value in row.items()} for row in rows)
    return replace(stored, options=options, trials=tuple(trials))


def stored_manifest(folder: Path | None) -> Manifest | None:
    return read_manifest(folder) if folder and (folder / MANIFEST).exists() else None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_json(folder / MANIFEST, vars(manifest))


@contextmanager
def claimed(
    folder: Path, asked: Manifest, host: int, recorded: Recorded
) -> Iterator[Manifest | None]:
    """Locks the directory for this sweep, and yields the manifest to resume from, if any."""
    from filelock import FileLock, Timeout

    _require_compatible(folder, asked, recorded)
    folder.mkdir(parents=True, exist_ok=True)
    lock = folder / f".lock-{host}"
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock, blocking=False))
        except Timeout:
            # A killed process releases its lock only on file systems that support `flock`.
            raise InputError(
                f"Another process is using {folder}. Wait for it, or choose another --out. "
                f"If no process is using it, delete {lock}."
            ) from None
        stored = _require_compatible(folder, asked, recorded)
        if stored is None:
            write_manifest(folder, asked)
        yield stored


def _require_compatible(folder: Path, asked: Manifest, recorded: Recorded) -> Manifest | None:
    # List the files before reading the manifest, which another host writes before any of them.
    names = (RESULTS, BEST, TRIALS, *PLOTS, "architecture.json")
    existing = [name for name in names if os.path.lexists(folder / name)]
    stored = stored_manifest(folder)
    if stored is None:
        if existing:
            raise InputError(f"{folder} already holds {existing[0]}. Choose another --out.")
        require_writable(folder)
    elif stored.format_version == 1:
        _require_same_and_finished(folder, stored, asked)
    elif _difference(stored, asked):
        # Unfinished trials may be dropped, since they may be why the sweep failed.
        if not (done := recorded(stored)):
            return None
        kept = [trial for trial, identity in enumerate(stored.ids) if identity in done]
        trials, ids = (tuple(items[t] for t in kept) for items in (stored.trials, stored.ids))
        if difference := _difference(replace(stored, trials=trials, ids=ids), asked):  # type: ignore[arg-type]
            raise InputError(
                f"{folder} holds a different sweep: {difference}. Choose another --out. A sweep "
                "can be extended only by one that includes all of its trials."
            )
    return stored


def _require_same_and_finished(folder: Path, stored: Manifest, asked: Manifest) -> None:
    """Format 1 encoded data differently, so new trials cannot be ranked with its trials."""

    def as_asked(manifest: Manifest) -> Manifest:  # ignores defaults, which have changed too
        given = {*stored.swept, *asked.swept, *stored.options, *asked.options, "seed", "fold"}
        rows = (manifest.options | row for row in manifest.trials)
        trials = tuple({name: row.get(name) for name in sorted(given)} for row in rows)
        ids = tuple(repr((manifest.data_sha256, row)) for row in trials)
        return replace(manifest, options={}, trials=trials, ids=ids, halving=manifest.rungs > 1)

    difference = _difference(as_asked(stored), as_asked(asked))
    if not difference and (len(asked.ids) > len(stored.ids) or not (folder / TRIALS).exists()):
        difference = "it is unfinished or has fewer trials, and data is now encoded differently"
    if difference:
        raise InputError(
            f"{folder} holds a sweep of release 0.1.0 that this one cannot go on with: "
            f"{difference}. zoo.load_sweep opens it. Choose another --out."
        )


def _difference(stored: Manifest, asked: Manifest) -> str | None:
    """Explains why `asked` does not include every trial of `stored`. None if it does."""
    if stored.halving != asked.halving:
        return f"it was run {'with' if stored.halving else 'without'} --halving"
    # A stored trial that lacks only `evaluate`'s cost still matches, and is retrained.
    asked_ids = {*asked.ids, *(id.partition("+")[0] for id in asked.ids)}
    stored_ids = set(stored.ids)
    missing = next(
        (t for t, id in zip(stored.trials, stored.ids, strict=True) if id not in asked_ids), None
    )
    if missing is None:
        return None
    old = stored.options | missing

    def changes(row: Row) -> list[str]:
        new = asked.options | row
        return [
            f"its {name} was {old.get(name, 'unset')}, not {new.get(name, 'unset')}"
            for name in old | new
            if old.get(name) != new.get(name) and name not in ("trial", "setting")
        ]

    if stored.data_sha256 != asked.data_sha256:
        return "its data was not the same"
    added = [
        row
        for row, id in zip(asked.trials, asked.ids, strict=True)
        if stored_ids.isdisjoint((id, id.partition("+")[0]))
    ]
    if not added:
        return f"it has {len(stored.trials):,} trials, not {len(asked.trials):,}"
    closest = min(map(changes, added), key=len)
    return closest[0] if closest else "its code, or the version of JAX, was not the same"
