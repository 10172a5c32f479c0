"""Reads image files: a folder per class, a flat folder, or a single file."""

import mimetypes
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from zoo.config import PRETRAINED
from zoo.data.dataset import Dataset, Labelling
from zoo.data.labels import label_array
from zoo.data.matching import normalize, printable, value_key
from zoo.data.readers.request import COLUMN_OPTIONS, Request
from zoo.errors import InputError

# Formats that cannot be decoded are listed too, so that such a photo is reported, not skipped.
IMAGE_ENDING = r"\.(png|jpe?g|jpe|jfif|bmp|gif|webp|tiff?|p[pgb]m|avif|hei[cf]|jp2|jxl|dng)"
# The side that images are resized to, and the largest side at which equal-sized images are kept.
_DEFAULT_SIDES, _PRETRAINED_SIDES = (64, 128), (224, 224)
_NUMBERED = re.compile(r"(.*?[^\W\d_].*?)[-_. (]*\d+\)?(?:\.[A-Za-z]\w*)?")
_RUN_FILES = ("architecture.json", "sweep.json")
_SPLIT = re.compile(r"(?i)(?:.*[_ -])?(train|test|val)(?:ing|id|idation)?(?:[_ -]?(?:set|data))?")


def read_image(path: Path, request: Request) -> Dataset:
    names = label_array([printable(path.name)])
    return with_images(Dataset(np.empty(0), None, str(path), names), [path], request)


def read_folder(folder: Path, request: Request) -> Dataset:
    """Each subfolder is a class, whatever is nested in it; `train/` and `test/` are splits."""
    request.refuse("a folder of images", *COLUMN_OPTIONS)
    folder = _split_folder(folder, request)
    files = sorted(_image_files(folder, ()))
    if not files:
        raise InputError(
            f"{folder} contains no images. Pass a folder with a subfolder of images per class, "
            "or name a data file."
        )

    y, labelling = None, Labelling(("class",))
    if request.labelled:
        classes = _classes(folder, files, request)
        wanted, keys = set(map(value_key, request.classes)), list(map(value_key, classes))
        if wanted and wanted <= set(keys):  # avoid decoding the other classes
            kept = [index for index, key in enumerate(keys) if key in wanted]
            files, classes = [files[i] for i in kept], [classes[i] for i in kept]
        y = label_array(classes)
        # Folders named by age can then also be a regression target.
        if not request.text_classes and all(re.fullmatch("0|[1-9][0-9]{0,8}", name) for name in y):
            y = y.astype(np.int64)
            labelling = Labelling(("class",), order=tuple(np.unique(y).tolist()))
    names = label_array([printable("/".join(file)) for file in files])
    dataset = Dataset(np.empty(0), y, str(folder), names, labelling=labelling)
    return with_images(dataset, [folder.joinpath(*file) for file in files], request)


def _classes(folder: Path, files: list[tuple[str, ...]], request: Request) -> list[str]:
    """Each image's subfolder, or else its file name up to the last number, as in `cat.0.jpg`."""
    top_level = [file[0] for file in files if len(file) == 1]
    if not top_level:
        return [normalize(file[0]) for file in files]
    if len(top_level) == len(files):
        names = [normalize(match[1]) for name in top_level if (match := _NUMBERED.fullmatch(name))]
        are_classes = request.schema is not None or 2 <= len(set(names)) <= len(names) / 2
        if len(names) == len(files) and are_classes:
            return names
        top_level.sort(key=lambda name: bool(_NUMBERED.fullmatch(name)))
    raise InputError(
        f"{folder / top_level[0]} has no class. Put the images in one folder per class, name "
        "them all like cat.0.jpg and dog.0.jpg, or pass a table of their paths and labels."
    )


def with_images(dataset: Dataset, paths: Sequence[Path], request: Request) -> Dataset:
    from zoo.data.readers.image_sets import decode_images
    from zoo.data.readers.pixels import shape_of_file

    shape = choose_shape(map(shape_of_file, paths), request)
    files = [(path, printable(path)) for path in paths]
    images = decode_images(lambda: files, len(files), shape, request.schema)
    schema = replace(dataset.schema, pixel_scale=images.schema.pixel_scale)
    return replace(dataset, x=images.x, schema=schema, advice=images.advice)


def choose_shape(shapes: Iterable[tuple[int | None, ...]], request: Request) -> tuple[int, ...]:
    """The model's shape. For training: the requested size, the images' own size, or the default.

    In `shapes`, None marks a side that varies from image to image.
    """
    if (schema := request.schema) is not None:
        if not (schema.takes_images and schema.shape):
            raise InputError(
                "The model was not trained on images. Pass data like its training data."
            )
        return schema.shape
    distinct = set(shapes)
    channels = 3 if any(shape[2:] not in ((), (1,), (2,)) for shape in distinct) else 1
    if request.image_size is not None:
        return (*request.image_size[::-1], channels)
    (height, width), *others = {shape[:2] for shape in distinct}
    side, max_side = _PRETRAINED_SIDES if request.features in PRETRAINED else _DEFAULT_SIDES
    if others or height is None or width is None or height * width > max_side**2:
        return side, side, channels
    return height, width, channels


def is_image(path: Path) -> bool:
    """Decides by file extension, so that a damaged image is reported, or else by content."""
    if re.search(f"{IMAGE_ENDING}$", path.name.lower()):
        return True
    if mimetypes.guess_type(path.name)[0] or not path.is_file():
        return False
    from zoo.data.readers.pixels import is_image_file

    return is_image_file(path)


def _split_folder(folder: Path, request: Request) -> Path:
    entries = _visible(folder)
    subfolders = sorted(entry.name for entry in entries if entry.is_dir())
    if request.part is not None:
        return folder / request.choose_split(subfolders, str(folder))
    splits = {match[1].lower(): name for name in subfolders if (match := _SPLIT.fullmatch(name))}
    # Among other folders, a single `train` is a class, as in vehicles.
    are_splits = len(splits) >= 2 or len(splits) == len(subfolders) == 1
    if not are_splits or any(is_image(Path(entry)) for entry in entries):
        return folder
    return folder / splits[request.choose_split(list(splits), str(folder))]


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return [
            entry for entry in entries if not entry.name.startswith((".", "__MACOSX", "@eaDir"))
        ]


def _image_files(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[tuple[str, ...]]:
    """Yields the parts of each image's relative path. Follows links, except for cycles."""
    if (real := folder.resolve()) in ancestors:
        return
    if ancestors and any((folder / name).exists() for name in _RUN_FILES):
        return  # the plots of a saved run are not examples
    for entry in _visible(folder):
        if entry.is_dir():
            inside = _image_files(folder / entry.name, (*ancestors, real))
            yield from ((entry.name, *file) for file in inside)
        elif is_image(Path(entry)):
            yield (entry.name,)
