"""Reads a set of image files into one uint8 array, with one size and one scale for all of them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from zoo.config import PRETRAINED
from zoo.data.dataset import Array, Dataset, Labelling
from zoo.data.labels import label_array
from zoo.data.matching import normalize, printable, value_key
from zoo.data.readers import pixels
from zoo.data.readers.pixels import DeepImage, ImageShape
from zoo.data.readers.request import COLUMN_OPTIONS, Request
from zoo.data.schema import PixelScale, Schema
from zoo.errors import Advice, InputError, counted

ImageFiles = Callable[[], Iterable[tuple[Path | bytes, str]]]
"""Yields each image's path or content, and its name for messages. It may be called twice."""

# The side that images are resized to, and the largest side at which equal-sized images are kept.
_DEFAULT_SIDES, _PRETRAINED_SIDES = (64, 128), (224, 224)
_NUMBERED_NAME = re.compile(r"(.*?[^\W\d_].*?)[-_. (]*\d+\)?(?:\.[A-Za-z]\w*)?")
_SAVED_RUN_FILES = ("architecture.json", "sweep.json")
_SPLIT = re.compile(r"(?i)(?:.*[_ -])?(train|test|val)(?:ing|id|idation)?(?:[_ -]?(?:set|data))?")
_OUTLIER_FRACTION = 0.01  # of the pixels at each end, so that a few hot pixels raise no warning
_NEARLY_BLACK = 16  # the 8-bit level of 12-bit white in a 16-bit file
_CLIPPED, _TOO_FAINT = "is clipped to black or white", "is too faint to show"


def read_image(path: Path, request: Request) -> Dataset:
    return read_images([path], label_array([printable(path.name)]), str(path), request)


def read_folder(folder: Path, request: Request) -> Dataset:
    """Each subfolder is a class, whatever is nested in it; `train/` and `test/` are splits."""
    request.reject_options("a folder of images", *COLUMN_OPTIONS)
    folder = _split_folder(folder, request)
    files = sorted(_image_files(folder, ()))
    if not files:
        raise InputError(
            f"{folder} contains no images. Pass a folder with a subfolder of images per class, "
            "or name a data file."
        )

    y, labelling = None, Labelling(("class",))
    if request.labelled:
        classes = _class_names(folder, files, request)
        wanted, keys = set(map(value_key, request.classes)), list(map(value_key, classes))
        if wanted and wanted <= set(keys):  # avoid decoding the other classes
            kept = [index for index, key in enumerate(keys) if key in wanted]
            files, classes = [files[i] for i in kept], [classes[i] for i in kept]
        y = label_array(classes)
        # Integer names become numbers, so that folders named by age can be a regression target.
        if not request.text_classes and all(re.fullmatch("0|[1-9][0-9]{0,8}", name) for name in y):
            y = y.astype(np.int64)
            labelling = Labelling(("class",), order=tuple(np.unique(y).tolist()))
    names = label_array([printable("/".join(file)) for file in files])
    dataset = read_images([folder.joinpath(*file) for file in files], names, str(folder), request)
    return replace(dataset, y=y, labelling=labelling)


def _class_names(folder: Path, files: list[tuple[str, ...]], request: Request) -> list[str]:
    """Each image's subfolder, or else its file name up to the last number, as in `cat.0.jpg`."""
    top_level = [file[0] for file in files if len(file) == 1]
    if not top_level:
        return [normalize(file[0]) for file in files]
    if len(top_level) == len(files):
        names = [normalize(match[1]) for match in map(_NUMBERED_NAME.fullmatch, top_level) if match]
        are_classes = request.schema is not None or 2 <= len(set(names)) <= len(names) / 2
        if len(names) == len(files) and are_classes:
            return names
        top_level.sort(key=lambda name: bool(_NUMBERED_NAME.fullmatch(name)))
    raise InputError(
        f"{folder / top_level[0]} has no class. Put the images in one folder per class, name "
        "them all like cat.0.jpg and dog.0.jpg, or pass a table of their paths and labels."
    )


def _split_folder(folder: Path, request: Request) -> Path:
    """The subfolder of the wanted split, or the folder itself if it has no splits."""
    entries = _visible_entries(folder)
    subfolders = sorted(entry.name for entry in entries if entry.is_dir())
    if request.part is not None:
        return folder / request.choose_split(subfolders, str(folder))
    splits = {match[1].lower(): name for name in subfolders if (match := _SPLIT.fullmatch(name))}
    # Among other folders, a single `train` is a class, as in vehicles.
    are_splits = len(splits) >= 2 or len(splits) == len(subfolders) == 1
    if not are_splits or any(pixels.is_image(Path(entry)) for entry in entries):
        return folder
    return folder / splits[request.choose_split(list(splits), str(folder))]


def _visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    hidden_prefixes = (".", "__MACOSX", "@eaDir")
    return [entry for entry in os.scandir(folder) if not entry.name.startswith(hidden_prefixes)]


def _image_files(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[tuple[str, ...]]:
    """Yields the parts of each image's relative path. Follows links, except for cycles."""
    if (real := folder.resolve()) in ancestors:
        return
    if ancestors and any((folder / name).exists() for name in _SAVED_RUN_FILES):
        return  # the plots of a saved run are not examples
    for entry in _visible_entries(folder):
        if entry.is_dir():
            inside = _image_files(folder / entry.name, (*ancestors, real))
            yield from ((entry.name, *file) for file in inside)
        elif pixels.is_image(Path(entry)):
            yield (entry.name,)


def read_images(paths: Sequence[Path], row_names: Array, name: str, request: Request) -> Dataset:
    shape = choose_shape(map(pixels.shape_of_file, paths), request)
    files = [(path, printable(path)) for path in paths]
    dataset = decode_images(lambda: files, len(files), shape, request.schema)
    return replace(dataset, name=name, row_names=row_names)


def choose_shape(shapes: Iterable[tuple[int | None, ...]], request: Request) -> ImageShape:
    """The model's shape. For training: the requested size, the images' own size, or the default.

    In `shapes`, None marks a side that varies from image to image.
    """
    if (schema := request.schema) is not None:
        if not (schema.takes_images and schema.shape):
            raise InputError("The model was not trained on images. Pass the same kind of data.")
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


def decode_images(
    files: ImageFiles, count: int, shape: ImageShape, schema: Schema | None
) -> Dataset:
    """Uses the scale in the model's `schema`, or fits a scale if there is no model yet."""
    x = pixels.empty_images(count, shape)
    scale = schema.pixel_scale if schema else _fit_scale(files, shape)
    deep_images, problems = {}, {}
    for row, (source, name) in enumerate(files()):
        image = pixels.decode(source, name, shape)
        if not isinstance(image, DeepImage):
            if isinstance(scale, tuple):
                raise InputError(
                    f"{name} has 8 bits, but the model was trained on images with values from "
                    f"{scale[0]:g} to {scale[1]:g}. Pass the image with its original values."
                )
            x[row] = image
        elif scale == "by-file":
            black, white = _narrowest_range(image, name)
            levels = pixels.to_uint8(image.values.astype(np.float32), black, white)
            x[row] = image.render(levels, shape)
        else:
            black, white = scale or (0, image.type_white)
            x[row] = image.render(image.levels(black, white), shape)
            deep_images[row] = name
            problems[name] = _check_range(image.colours, black, white, name)
    is_mixed = schema is None and 0 < len(deep_images) < count
    if is_mixed and x[list(deep_images)].max() <= _NEARLY_BLACK:
        raise InputError(
            f"Among 8-bit images, those with more bits, such as {min(deep_images.values())}, "
            "would be nearly black. Save all the images with the same bit depth."
        )
    return Dataset(x, schema=Schema(pixel_scale=scale), advice=tuple(_range_warnings(problems)))


def apply_scale(x: Array, black: float, white: float, name: str) -> tuple[Array, list[Advice]]:
    """Converts an array of raw values to uint8 on a model's scale, with any warnings."""
    advice = _range_warnings({name: _check_range(x, black, white, name)})
    return pixels.to_uint8(x.astype(np.float64), black, white), advice


def _fit_scale(files: ImageFiles, shape: ImageShape) -> PixelScale:
    """The range of all the values, or None if the standard range of their type suits them."""
    extremes, type_whites = [], set()
    for source, name in files():
        image = pixels.decode(source, name, shape)
        if not isinstance(image, DeepImage):
            return None
        extremes += _quantiles(image.colours, 0)
        type_whites.add(image.type_white)
    low, high, white = min(extremes, default=0), max(extremes, default=0), max(type_whites)
    fills_type_range = low >= 0 and low + white / 2 <= high <= white
    if fills_type_range and len(type_whites) == 1:
        return None
    return low, high if high > low else low + 1


def _check_range(values: Array, black: float, white: float, name: str) -> str:
    """Describes the detail that the scale loses, if any. Values on another scale are refused."""
    low, high = _quantiles(values, _OUTLIER_FRACTION) or (black, black)
    excess = max(black - low, high - white)
    if excess > white - black:
        raise InputError(
            f"The values of {name} range from {low:g} to {high:g}, but the data set's scale is "
            f"{black:g} to {white:g}. Save all the images on the same scale."
        )
    if excess > 0:
        return _CLIPPED
    return _TOO_FAINT if 0 < high - low < (white - black) / 255 else ""


def _range_warnings(problems: dict[str, str]) -> list[Advice]:
    """Summarises the results of `_check_range`, which are given by image name."""
    warnings = []
    for problem in (_CLIPPED, _TOO_FAINT):
        if names := [name for name in problems if problems[name] == problem]:
            message = f"On the data set's scale, the detail of {counted(len(names), 'image')}"
            warnings.append(Advice("pixel-scale", f"{message} {problem}. The first is {names[0]}."))
    return warnings


def _quantiles(values: Array, fraction: float) -> list[float]:
    """The low and high quantiles of the finite values, or an empty list if there are none."""
    finite = values[np.isfinite(values)].astype(np.float64)
    return list(np.quantile(finite, [fraction, 1 - fraction]).tolist()) if finite.size else []


def _narrowest_range(image: DeepImage, name: str) -> tuple[float, float]:
    """For the `by-file` scale: the narrowest standard range that holds this image's values."""
    values = image.values
    if values.dtype.kind == "u" and image.bits <= 16:
        return 0, image.type_white
    low, high = _quantiles(values, 0) or (0, 0)
    are_integers = not (values[np.isfinite(values)] % 1).any()
    limits = np.finfo(np.float32) if values.dtype.kind == "f" else np.iinfo(values.dtype)
    ranges: list[tuple[float, float]] = [(0, 1), (-1, 1)]
    for half in (2**7, 2**15, 2**31):
        ranges += [(0, min(2 * half - 1, float(limits.max))), (-half, half - 1)]
    for black, white in ranges:
        overshoot = 0 if are_integers else white / 4  # resampling can overshoot the range
        if black - overshoot <= low and high <= white + overshoot:
            fills_range = (-low if black else high) > white / 16
            if fills_range or white <= (255 if are_integers else 1):
                return black, white
            break
    raise InputError(
        f"Cannot tell which values of {name} are black and white, because the model was saved "
        "without a scale. Train it again."
    )
