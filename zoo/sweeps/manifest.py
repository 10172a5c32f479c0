"""What a sweep is, and whether a folder may be used for it."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from zoo.display import Row
from zoo.errors import InputError
from zoo.files import read_versioned, require_writable, write_json
from zoo.sweeps import migration
from zoo.sweeps.search import Point, plain

FORMAT_VERSION = 3
MANIFEST, RESULTS, BEST, TRIALS = "sweep.json", "results", "best", "trials.csv"
PLOTS = ("leaderboard.png", "curves.png", "heat-map.png")

Recorded = Callable[["Manifest"], set[str]]
"""The ids of a stored sweep's trials that have results."""


@dataclass(frozen=True)
class Manifest:
    data_sha256: str
    options: dict[str, Any]
    """Those that hold for every trial."""
    swept: tuple[str, ...]
    repeats: int
    """Trials for each setting: seeds × folds."""
    halving: bool
    rungs: int
    ranked_by: str
    trials: tuple[Row, ...]
    """In their fixed order: by setting, then seed, then fold."""
    ids: tuple[str, ...]
    """For each trial, a digest of all that decides its result. Results are stored under it.

    If `evaluate`'s cost is scored on the training data, `+` and a digest of that code follow.
    """
    columns: tuple[str, ...]
    """The costs that every row has, even if its trial diverged."""
    chosen: tuple[Point, ...] = ()
    """The settings that an adaptive search has chosen so far."""
    maximize: bool = False
    """Whether a higher `ranked_by` is better."""
    validation_rows: int | None = None
    """Over all folds. Set only where `validation_cost` ranks, and is comparable to `train_cost`."""
    format_version: int = FORMAT_VERSION

    @property
    def settings(self) -> range:
        return range(len(self.trials) // self.repeats)

    def trials_of(self, setting: int) -> range:
        return range(setting * self.repeats, (setting + 1) * self.repeats)


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a sweep: it has no {MANIFEST}. Give a sweep's --out.")
    migrations = {1: migration.manifest_1_to_2, 2: migration.manifest_2_to_3}
    found = read_versioned(folder / MANIFEST, Manifest, FORMAT_VERSION, migrations)
    options, *trials = ({n: plain(v) for n, v in r.items()} for r in (found.options, *found.trials))
    return replace(found, options=options, trials=tuple(trials))


def stored_manifest(folder: Path | None) -> Manifest | None:
    return read_manifest(folder) if folder and (folder / MANIFEST).exists() else None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_json(folder / MANIFEST, vars(manifest))


@contextmanager
def claimed(
    folder: Path, asked: Manifest, host: int, recorded: Recorded
) -> Iterator[Manifest | None]:
    """Holds the folder for this sweep, and yields the part of it that is there already."""
    from filelock import FileLock, Timeout

    _require_ours(folder, asked, recorded)
    folder.mkdir(parents=True, exist_ok=True)
    lock = folder / f".lock-{host}"
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock, blocking=False))
        except Timeout:
            # The system frees the lock of a killed process, but only where files have `flock`.
            raise InputError(
                f"Another process is using {folder}. Wait for it, or choose another --out. "
                f"If none is, delete {lock}."
            ) from None
        stored = _require_ours(folder, asked, recorded)
        if stored is None:
            write_manifest(folder, asked)
        yield stored


def _require_ours(folder: Path, asked: Manifest, recorded: Recorded) -> Manifest | None:
    # Listed first: another host writes the manifest before anything else.
    names = (RESULTS, BEST, TRIALS, *PLOTS, "architecture.json")
    in_the_way = [name for name in names if os.path.lexists(folder / name)]
    stored = stored_manifest(folder)
    if stored is None:
        if in_the_way:
            raise InputError(f"{folder} already holds {in_the_way[0]}. Choose another --out.")
        require_writable(folder)
    elif stored.format_version == 1:
        _require_same_and_finished(folder, stored, asked)
    elif _difference(stored, asked):
        # A trial that never finished is no loss: it may be the very one that could not run.
        if not (done := recorded(stored)):
            return None
        kept = [trial for trial, identity in enumerate(stored.ids) if identity in done]
        trials, ids = (tuple(items[t] for t in kept) for items in (stored.trials, stored.ids))
        if difference := _difference(replace(stored, trials=trials, ids=ids), asked):  # type: ignore[arg-type]
            raise InputError(
                f"{folder} holds a different sweep: {difference}. Choose another --out. A sweep "
                "can be extended only by one that has all of its trials."
            )
    return stored


def _require_same_and_finished(folder: Path, stored: Manifest, asked: Manifest) -> None:
    """Format 1 encoded the data otherwise, so new trials cannot be ranked among its own."""

    def as_asked(manifest: Manifest) -> Manifest:  # the recipe's own choices have changed too
        given = {*stored.swept, *asked.swept, *stored.options, *asked.options, "seed", "fold"}
        rows = (manifest.options | row for row in manifest.trials)
        trials = tuple({name: row.get(name) for name in sorted(given)} for row in rows)
        ids = tuple(repr((manifest.data_sha256, row)) for row in trials)
        return replace(manifest, options={}, trials=trials, ids=ids, halving=manifest.rungs > 1)

    difference = _difference(as_asked(stored), as_asked(asked))
    if not difference and (len(asked.ids) > len(stored.ids) or not (folder / TRIALS).exists()):
        difference = "it is unfinished or has fewer trials, and data is now encoded otherwise"
    if difference:
        raise InputError(
            f"{folder} holds a sweep of release 0.1.0 that this one cannot go on with: "
            f"{difference}. zoo.load_sweep opens it. Choose another --out."
        )


def _difference(stored: Manifest, asked: Manifest) -> str | None:
    """Why the asked sweep does not hold every trial of the stored one."""
    if stored.halving != asked.halving:
        return f"it was run {'with' if stored.halving else 'without'} --halving"
    # A stored trial that only lacks `evaluate`'s cost is not lost: it is trained again, with it.
    ours, theirs = {*asked.ids, *(id.partition("+")[0] for id in asked.ids)}, set(stored.ids)
    lost = next(
        (t for t, id in zip(stored.trials, stored.ids, strict=True) if id not in ours), None
    )
    if lost is None:
        return None
    old = stored.options | lost

    def changes(row: Row) -> list[str]:
        new = asked.options | row
        return [
            f"its {name} was {old.get(name, 'left out')}, not {new.get(name, 'left out')}"
            for name in old | new
            if old.get(name) != new.get(name) and name not in ("trial", "setting")
        ]

    if stored.data_sha256 != asked.data_sha256:
        return "its data was not the same"
    added = [
        row
        for row, id in zip(asked.trials, asked.ids, strict=True)
        if theirs.isdisjoint((id, id.partition("+")[0]))
    ]
    if not added:
        return f"it has {len(stored.trials):,} trials, not {len(asked.trials):,}"
    fewest = min(map(changes, added), key=len)
    return fewest[0] if fewest else "its code, or the version of JAX, was not the same"
