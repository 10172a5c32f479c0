"""What every reader shares: the validated reading options, and the error for a damaged file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from zoo.config import Reading, TableFormat
from zoo.data.limits import MAX_IMAGE_SIDE
from zoo.data.schema import Schema
from zoo.errors import InputError, unknown
from zoo.support.keywords import checked

COLUMN_OPTIONS = ("target", "columns", "drop", "categories", "where", "group", "time")
FILE_OPTIONS = tuple(TableFormat.__annotations__)
_LISTS = ("target", "columns", "drop", "categories", "classes", "missing")


@dataclass(frozen=True)
class Request:
    target: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    where: tuple[tuple[str, str], ...] = ()
    group: str | None = None
    time: str | None = None
    positive: str | int | None = None
    classes: tuple[str, ...] = ()
    image_size: tuple[int, int] | None = None  # width, height
    features: str | None = None  # the feature extractor, which sets the default image size
    header: bool | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()

    part: str | None = None  # what follows the @ of a source: a split or a sheet
    schema: Schema | None = None  # of the model that the data is for; None for training data
    include: tuple[str, ...] = ()  # columns of new data to copy to the output unchanged
    labelled: bool = True
    text_classes: tuple[str, ...] = ()  # the model's classes, if they are text

    @classmethod
    def of(cls, reading: Reading) -> Request:
        given = checked(reading, Reading)
        for key, value in given.items():
            if key in _LISTS:
                several = isinstance(value, Iterable) and not isinstance(value, str)
                given[key] = tuple(dict.fromkeys(map(str, value if several else [value])))
        if "where" in given:
            if not isinstance(given["where"], Mapping):
                raise InputError('`where` maps columns to values, as in where={"Type": "Cat"}.')
            given["where"] = tuple((str(key), str(value)) for key, value in given["where"].items())
        if "image_size" in given:
            given["image_size"] = _image_size(given["image_size"])
        return cls(**given)

    def inputs_only(self) -> Request:
        """For reading the inputs of a source whose targets and rows are selected elsewhere."""
        return replace(self, target=(), where=(), labelled=False)

    def refuse(self, source: str, *options: str) -> None:
        """Raises an error if any of `options` was given for a source that cannot use it."""
        for option in options:
            if self.schema is None and getattr(self, option):
                flag = f"@{self.part}" if option == "part" else f"--{option.replace('_', '-')}"
                raise InputError(f"{flag} does not apply to {source}. Remove it.")

    def choose_split(self, splits: Sequence[str], source: str) -> str:
        """The requested split, or else `train` for training and a held-out one for new data."""
        if self.part is not None:
            if self.part not in splits:
                raise unknown("split", self.part, splits)
            return self.part
        defaults = ("train",) if self.schema is None else ("test", "validation", "valid", "val")
        for split in defaults:
            if split in splits:
                return split
        raise InputError(
            f"{source} has no {defaults[0]!r} split. Name one of {', '.join(splits)}, "
            f"as in {source}@{splits[0]}."
        )


@contextmanager
def parsing(description: str, fix: str) -> Iterator[None]:
    """Reports any error of a third-party parser, each of which has its own types, as bad input."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"Cannot read {description}: {str(error).rstrip('.')}. {fix}") from error


def _image_size(size: Any) -> tuple[int, int]:
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2 or not all(side in range(1, MAX_IMAGE_SIDE + 1) for side in sides):
        raise InputError(
            f"--image-size takes a side, or a width and a height, of 1 to {MAX_IMAGE_SIDE} "
            f"pixels, not {size!r}."
        )
    return int(sides[0]), int(sides[1])
