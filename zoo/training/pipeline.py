"""One training, from start to finish: prepare the data, choose the settings, train, conclude."""

import os
from pathlib import Path
from typing import Unpack

from zoo.config import Config, Keywords
from zoo.data import Dataset, Source, Target, read_like
from zoo.engine import Tracker
from zoo.engine.digest import digest
from zoo.engine.tracking import Progress
from zoo.model import store
from zoo.training.conclusion import conclude
from zoo.training.encoded import encoding_of
from zoo.training.ensemble.fitting import ensemble_job
from zoo.training.identity import digest_of_data
from zoo.training.job import Job
from zoo.training.preparation import read_training_data, split_keywords
from zoo.training.run import FILES, Run
from zoo.training.single import network_job


def train(
    data: Source,
    *,
    test: Source | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **keywords: Unpack[Keywords],
) -> Run:
    """Trains one model on raw data, and scores it.

    Args:
        data: A file, a folder, the name of a built-in data set, a DataFrame, or `(x, y)`.
        test: Data of the same kind. It is scored once, at the end, and never affects the model.
        out: A directory to save the run in. An interrupted training resumes from its checkpoint.
        overwrite: Whether to replace a model that is already in `out`.
        progress: Called with the fraction of the training that is done.
        **keywords: The options of `zoo train`, such as `target`, `hidden` and `lr`.

    Returns:
        The model, with its scores, its history, its plots and any warnings.

    Raises:
        InputError: If the data or an option cannot be used.
        DivergedError: If the cost overflows or blows up.

    Examples:
        >>> import zoo
        >>> run = zoo.train("iris", hidden=8, steps=200)
        >>> run.model.predict([[5.1, 3.5, 1.4, 0.2]]).tolist()
        ['setosa']
    """
    options, reading = split_keywords(keywords)
    folder = None if out is None else Path(out)
    if folder:
        sources = [Path(source) for source in (data, test) if isinstance(source, str | os.PathLike)]
        store.require_room(folder, overwrite, FILES, sources)
    dataset, target = read_training_data(data, reading, options)

    job = choose_job(dataset, target, options)
    inputs = job.fold.encoded.inputs
    test_data = None if test is None else read_like(test, inputs, target, **reading)

    tracker, data_id = Tracker(folder, progress, finished=[]), ""
    if folder:  # only checkpoints need it
        data_id = digest(digest_of_data(dataset, target), len(job.fold.train), encoding_of(options))
    trained = job.train(tracker, data_id)

    run = conclude(trained, test_data, tracker.timings, options)
    if folder:
        run.save(folder, overwrite)
    tracker.discard_finished()
    return run


def choose_job(dataset: Dataset, target: Target, options: Config) -> Job:
    """The ensemble where it applies, and otherwise one network."""
    return ensemble_job(dataset, target, options) or network_job(dataset, target, options)
