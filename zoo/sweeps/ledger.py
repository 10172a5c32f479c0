"""A sweep's folder. Results are written as they finish, so the same command can resume.

sweep.json                  what the sweep is; it never changes
results/RUNG-TRIAL-….json   the records of one chunk of trials
results/trial-TRIAL.npz     the parameters and history of a trial that may be the winner
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from zoo.errors import InputError
from zoo.files import atomically, read_spare, read_versioned, require_writable, write_json
from zoo.sweeps.records import Record
from zoo.training.outcome import Outcome

FORMAT_VERSION = 2
MANIFEST, RESULTS, BEST, TRIALS = "sweep.json", "results", "best", "trials.csv"
PLOTS = ("leaderboard.png", "curves.png", "heat-map.png")


@dataclass(frozen=True)
class Manifest:
    format_version: int
    data_sha256: str
    options: dict[str, Any]
    swept: tuple[str, ...]
    repeats: int
    """Trials for each setting: seeds × folds."""
    rungs: int
    validated: bool
    precision: str
    trials: tuple[dict[str, Any], ...]


@dataclass(frozen=True)
class _Chunk:
    format_version: int
    records: tuple[Record, ...]


class Ledger:
    """The records so far, by rung and trial. With no folder they are only held in memory."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.records: dict[tuple[int, int], Record] = {}
        self._outcomes: dict[int, Outcome] = {}
        self._seen: set[Path] = set()
        self.refresh()

    def refresh(self) -> None:
        """Takes in what an earlier run, or another host, has written."""
        paths = set((self.folder / RESULTS).glob("[0-9]*.json")) if self.folder else set()
        for path in sorted(paths - self._seen):
            for found in read_versioned(path, _Chunk, FORMAT_VERSION).records:
                self.records.setdefault((found.rung, found.trial), found)
        self._seen |= paths

    def add(self, records: Sequence[Record]) -> None:
        if self.folder:
            trials = hashlib.sha256(repr([r.trial for r in records]).encode()).hexdigest()[:8]
            path = self.folder / RESULTS / f"{records[0].rung}-{records[0].trial}-{trials}.json"
            write_json(
                path, {"format_version": FORMAT_VERSION, "records": list(map(vars, records))}
            )
            self._seen.add(path)
        self.records |= {(found.rung, found.trial): found for found in records}

    def keep_outcome(self, trial: int, outcome: Outcome) -> None:
        if not self.folder:
            self._outcomes[trial] = outcome
            return
        fields = {k: v for k, v in vars(outcome).items() if v is not None and k != "params"}
        fields |= outcome.params()
        with atomically(self._outcome_path(trial)) as file:
            np.savez(file, **fields)

    def drop_outcome(self, trial: int) -> None:
        self._outcomes.pop(trial, None)
        if self.folder:
            self._outcome_path(trial).unlink(missing_ok=True)

    def kept_outcomes(self) -> set[int]:
        paths = (self.folder / RESULTS).glob("trial-*.npz") if self.folder else ()
        return {*self._outcomes, *(int(path.stem.removeprefix("trial-")) for path in paths)}

    def outcome(self, trial: int) -> Outcome | None:
        arrays = read_spare(self._outcome_path(trial)) if self.folder else None
        if arrays is None:
            return self._outcomes.get(trial)
        return Outcome(
            costs=arrays.pop("costs"),
            validation_costs=arrays.pop("validation_costs", None),
            block_length=int(arrays.pop("block_length")),
            kept_block=int(arrays.pop("kept_block")),
            train_cost=float(arrays.pop("train_cost")),
            params=lambda: arrays,
        )

    def _outcome_path(self, trial: int) -> Path:
        assert self.folder
        return self.folder / RESULTS / f"trial-{trial}.npz"


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a sweep: it has no {MANIFEST}. Give a sweep's --out.")
    return read_versioned(folder / MANIFEST, Manifest, FORMAT_VERSION)


@contextmanager
def claimed(folder: Path, manifest: Manifest, host: int) -> Iterator[None]:
    """Holds the folder for this sweep. The system frees the lock when a process is killed."""
    from filelock import FileLock, Timeout

    _require_ours(folder, manifest)
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / f".lock-{host}", blocking=False))
        except Timeout:
            raise InputError(
                f"Another process is using {folder}. Wait for it, or choose another --out."
            ) from None
        if not _require_ours(folder, manifest):
            write_json(folder / MANIFEST, asdict(manifest))
        yield


def _require_ours(folder: Path, manifest: Manifest) -> bool:
    """Whether the folder holds this sweep already. If it holds anything in its way, raises."""
    # Listed first: another host writes the manifest before anything else.
    names = (RESULTS, BEST, TRIALS, *PLOTS, "architecture.json")
    in_the_way = [name for name in names if os.path.lexists(folder / name)]
    if (folder / MANIFEST).exists():
        if difference := _difference(read_manifest(folder), manifest):
            raise InputError(
                f"{folder} holds a different sweep: {difference}. Choose another --out."
            )
        return True
    if in_the_way:
        raise InputError(f"{folder} already holds {in_the_way[0]}. Choose another --out.")
    require_writable(folder)
    return False


def holds_finished_older(folder: Path, asked: Manifest) -> bool:
    """Whether the folder holds this sweep, finished, in format 1.

    That release encoded the data otherwise, so today's trials cannot be ranked among its own.
    """
    if not (folder / MANIFEST).exists() or (stored := read_manifest(folder)).format_version > 1:
        return False

    def as_asked(manifest: Manifest) -> Manifest:  # the recipe's own choices have changed too
        names = (*stored.swept, *asked.swept, "seed", "fold")
        return replace(
            manifest, trials=tuple({n: t.get(n) for n in names} for t in manifest.trials)
        )

    difference = _difference(as_asked(stored), as_asked(asked))
    if difference or not (folder / TRIALS).exists():
        raise InputError(
            f"{folder} holds a sweep of release 0.1.0 that this one cannot go on with: "
            f"{difference or 'it is unfinished, and data is now encoded otherwise'}. "
            "zoo.load_sweep opens it. Choose another --out."
        )
    return True


def _difference(stored: Manifest, asked: Manifest) -> str | None:
    if stored.data_sha256 != asked.data_sha256:
        return "its data was not the same"
    if len(stored.trials) != len(asked.trials):
        return f"it has {len(stored.trials):,} trials, not {len(asked.trials):,}"
    if stored.rungs != asked.rungs:
        return f"it was run {'with' if stored.rungs > 1 else 'without'} --halving"
    pairs = [(stored.options, asked.options), *zip(stored.trials, asked.trials, strict=True)]
    for old, new in pairs:
        for name in old | new:
            if old.get(name) != new.get(name):
                return (
                    f"its {name} was {old.get(name, 'left out')}, not {new.get(name, 'left out')}"
                )
    return None
