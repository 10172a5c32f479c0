"""Data for a model that exists: read by its schema, and held against what training covered."""

from dataclasses import replace
from typing import Unpack

from zoo.config import Reading
from zoo.data.dataset import Dataset, Labelling
from zoo.data.features.coverage import review
from zoo.data.features.inputs import Inputs
from zoo.data.features.target import Target
from zoo.data.labels import reselect
from zoo.data.readers.sources import Source, read_new


def read_like(
    source: Source,
    inputs: Inputs,
    target: Target | None,
    include: tuple[str, ...] = (),
    /,
    **reading: Unpack[Reading],
) -> Dataset:
    """Without `target`, only the inputs are read."""
    if target is None:
        dataset = read_new(source, inputs.schema, (), (), reading, include)
    else:
        are_text = target.task == "classes" and isinstance(target.classes[0], str)
        text_labels = tuple(map(str, target.classes)) if are_text else ()
        dataset = read_new(source, inputs.schema, target.names, text_labels, reading)
        choice = Labelling(numbered=target.numbered, subset=target.subset, positive=target.positive)
        dataset = reselect(dataset, choice)
        target.values(dataset)  # unknown labels are reported now, not after training
    found = review(dataset, inputs.columns, inputs.coverage, inputs.schema.pixels)
    return replace(dataset, advice=(*dataset.advice, *found))
