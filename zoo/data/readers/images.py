"""Image files: a folder for each class, a flat folder, or a single file."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from zoo.data.dataset import Dataset, Labelling
from zoo.data.features.inputs import Pixels
from zoo.data.labels import label_array
from zoo.data.matching import printable, tidy, value_key
from zoo.data.readers.request import COLUMN_OPTIONS, Request
from zoo.errors import InputError

# Formats that cannot be decoded are listed too, so that such a photo is reported, not skipped.
IMAGE_ENDING = r"\.(png|jpe?g|jpe|jfif|bmp|gif|webp|tiff?|p[pgb]m|avif|hei[cf]|jp2|jxl|dng)"
DEFAULT_SIDE = 64
_MOST_PIXELS_KEPT = 128 * 128  # images of one size, up to this, are not resized
_SPLIT = re.compile(r"(?i)(?:.*[_ -])?(train|test|val)(?:ing|id|idation)?(?:[_ -]?(?:set|data))?")


def read_image(path: Path, request: Request) -> Dataset:
    names = label_array([printable(path.name)])
    return Dataset(load_images([path], request), None, str(path), names)


def read_folder(folder: Path, request: Request) -> Dataset:
    """Each subfolder is a class, whatever is nested in it; `train/` and `test/` are splits."""
    request.refuse("a folder of images", *COLUMN_OPTIONS)
    folder = _split_folder(folder, request)
    files = sorted(_image_files(folder, ()))
    if not files:
        raise InputError(
            f"{folder} holds no images. Give a folder with a subfolder of images for each class, "
            "or name a data file."
        )

    loose = [file for file in files if len(file) == 1]
    y = None
    if request.labelled:
        if loose:
            raise InputError(
                f"{folder / loose[0][0]} has no class, as it is not in a subfolder. Put the images "
                "in a folder for each class, or give a table of their paths and labels."
            )
        if request.classes:  # spare the decoding of the others
            wanted = set(map(value_key, request.classes))
            if wanted <= {value_key(file[0]) for file in files}:
                files = [file for file in files if value_key(file[0]) in wanted]
        y = label_array([tidy(file[0]) for file in files])
        # Folders named by age can then serve as a quantity too.
        if not request.text_labels and all(re.fullmatch("0|[1-9][0-9]{0,8}", name) for name in y):
            y = y.astype(np.int64)
    x = load_images([folder.joinpath(*file) for file in files], request)
    names = label_array([printable("/".join(file)) for file in files])
    return Dataset(x, y, str(folder), names, labelling=Labelling(("class",)))


def load_images(paths: Sequence[Path], request: Request) -> UInt8[np.ndarray, "m h w ..."]:
    from zoo.data.readers.pixels import empty_images, pixels_of_file, shape_of_file

    shape = choose_shape(map(shape_of_file, paths), request)
    images = empty_images(len(paths), shape)
    for row, path in enumerate(paths):
        images[row] = pixels_of_file(path, shape)
    return images


def choose_shape(shapes: Iterable[tuple[int | None, ...]], request: Request) -> tuple[int, ...]:
    """The model's shape; for training, the size asked for, the images' own, or the default.

    A side of None is one that varies from image to image.
    """
    if request.like is not None:
        features = request.like.features
        if not isinstance(features, Pixels) or not is_image_shape(features.shape):
            raise InputError("The model was not trained on images. Give it data like its own.")
        return features.shape
    distinct = set(shapes)
    channels = 3 if any(shape[2:] not in ((), (1,), (2,)) for shape in distinct) else 1
    if request.image_size is not None:
        return (*request.image_size[::-1], channels)
    (height, width), *others = {shape[:2] for shape in distinct}
    if others or height is None or width is None or height * width > _MOST_PIXELS_KEPT:
        return DEFAULT_SIDE, DEFAULT_SIDE, channels
    return height, width, channels


def is_image_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 2 and shape[2:] in ((), (1,), (3,))


def _split_folder(folder: Path, request: Request) -> Path:
    entries = _visible(folder)
    subfolders = sorted(entry.name for entry in entries if entry.is_dir())
    if request.part is not None:
        return folder / request.choose_split(subfolders, str(folder))
    splits = {match[1].lower(): name for name in subfolders if (match := _SPLIT.fullmatch(name))}
    # Among other folders, a lone `train` is a class of vehicles.
    are_splits = len(splits) >= 2 or len(splits) == len(subfolders) == 1
    if not are_splits or any(_is_image(entry.name) for entry in entries):
        return folder
    return folder / splits[request.choose_split(list(splits), str(folder))]


def _is_image(name: str) -> bool:
    return bool(re.search(f"{IMAGE_ENDING}$", name.lower()))


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return [
            entry for entry in entries if not entry.name.startswith((".", "__MACOSX", "@eaDir"))
        ]


def _image_files(folder: Path, above: tuple[Path, ...]) -> Iterator[tuple[str, ...]]:
    """Each image's path inside `folder`, in parts. Links are followed, but not in circles."""
    if (real := folder.resolve()) in above:
        return
    for entry in _visible(folder):
        if entry.is_dir():
            inside = _image_files(folder / entry.name, (*above, real))
            yield from ((entry.name, *file) for file in inside)
        elif _is_image(entry.name):
            yield (entry.name,)
