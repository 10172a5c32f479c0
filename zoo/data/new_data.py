"""Reads new data for a trained model, in the same way as its training data was read."""

from dataclasses import replace
from typing import Unpack

from zoo.config import Reading
from zoo.data.dataset import Dataset, Labelling
from zoo.data.features.coverage import check_coverage
from zoo.data.features.inputs import Inputs
from zoo.data.features.target import Target
from zoo.data.labels import apply_selection
from zoo.data.readers.request import FILE_OPTIONS, Request
from zoo.data.readers.sources import Source, read_source
from zoo.errors import InputError


def read_like(
    source: Source,
    inputs: Inputs,
    target: Target | None,
    include: tuple[str, ...] = (),
    /,
    **reading: Unpack[Reading],
) -> Dataset:
    """Reads `source` with a model's schema, and warns of values unlike the training data.

    Without a `target`, only the inputs and the `include` columns are read. Of the `reading`
    options, only those that describe the file's format are used.
    """
    given, schema = Request.of(reading), inputs.schema
    request = replace(
        Request(**{option: getattr(given, option) for option in FILE_OPTIONS}),
        schema=schema,
        missing=(*schema.missing, *given.missing),
        where=schema.where,
    )
    if target is None:
        dataset = read_source(source, replace(request, labelled=False, include=include))
        if include and not dataset.included:
            raise InputError(f"--include copies columns of a table, but {dataset.name} is not one.")
    else:
        if target.task == "classes" and isinstance(target.classes[0], str):
            request = replace(request, text_classes=tuple(map(str, target.classes)))
        dataset = read_source(source, replace(request, target=target.names))
        choice = Labelling(numbered=target.numbered, subset=target.subset, positive=target.positive)
        dataset = apply_selection(dataset, choice)
        target.values(dataset)  # reports unknown labels now, not after training
    warnings = check_coverage(dataset, inputs.columns, inputs.coverage, schema.pixels)
    return replace(dataset, advice=(*dataset.advice, *warnings))
