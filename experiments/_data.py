"""The data of each experiment: the user's own, the real data set, or a built-in stand-in."""

import argparse
import os
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import zoo
from zoo import Lab

CATS, CATS_TEST = "train_catvnoncat.h5", "test_catvnoncat.h5"
ANIMALS = "cifar_cat_lion_lizard.tar.gz"
MNIST = "mnist/t10k-images-idx3-ubyte.gz"
PETS, ABALONE, HOUSES = "petfinder-mini.csv", "abalone.data", "kc_house_data.csv"

READING = ("target", "positive", "classes", "where", "image_size")


def pair(text: str) -> dict[str, str]:
    name, value = text.split("=", 1)
    return {name: value}


OPTIONS = argparse.ArgumentParser(add_help=False)
_group = OPTIONS.add_argument_group("data (built-in, unless --data or ZOO_DATA is set)")
_group.add_argument(
    "--data",
    help="a folder of the files listed in docs/experiments.md, or any data for `zoo train`",
)
_group.add_argument("--target", metavar="COLUMN")
_group.add_argument("--positive", metavar="CLASS")
_group.add_argument("--classes", metavar="NAMES", type=lambda names: names.split(","))
_group.add_argument("--where", metavar="NAME=VALUE", type=pair)
_group.add_argument("--image-size", metavar="SIDE", type=int)


class Task(NamedTuple):
    name: str
    train: zoo.Dataset
    test: zoo.Dataset


def cat_or_not(lab: Lab) -> Task:
    if _is_own(lab):
        return _own_images(lab, max_rows=lab.size(300, 1000, 5000))
    if _file(lab, CATS) and _file(lab, CATS_TEST):
        photos = [zoo.read(_file(lab, name)) for name in (CATS, CATS_TEST)]
        return _task(lab, "the course's cat photos", *photos)
    # Enlarged to the size of the photos, so that the course's learning rates suit them.
    digits = _digits(enlarge=8, classes=[3, 8, 9], positive=8)
    return _stand_in(lab, "digits (8, or 3 and 9)", "cat photos", digits)


def animals(lab: Lab) -> Task:
    if _is_own(lab):
        return _own_images(lab, max_rows=lab.size(500, 2000, 20_000))
    if archive := _file(lab, ANIMALS):
        with tempfile.TemporaryDirectory() as folder, tarfile.open(archive) as packed:
            packed.extractall(folder, filter="data")
            photos = [zoo.read(f"{folder}@{part}") for part in ("train", "test")]
        return _task(lab, "CIFAR's cats, lions and lizards", *photos)
    return _stand_in(lab, "digits (3, 5, 8)", "animal photos", _digits(classes=[3, 5, 8]))


def handwriting(lab: Lab) -> Task:
    if _is_own(lab):
        return _own_images(lab, max_rows=lab.size(1000, 8000, 60_000))
    if images := _file(lab, MNIST):
        return _task(lab, "MNIST's 10,000 test digits", zoo.read(images))
    return _stand_in(lab, "digits", "MNIST", _digits())


def image_tasks(lab: Lab) -> list[Task]:
    both = not _is_own(lab) and _file(lab, ANIMALS)
    return [animals(lab), handwriting(lab)] if both else [handwriting(lab)]


def ages(lab: Lab) -> list[Task]:
    if _is_own(lab):
        return [_own(lab, max_rows=lab.size(1000, 5000, 50_000))]
    tasks = []
    if pets := _file(lab, PETS):
        cats = zoo.read(pets, target="Age", where={"Type": "Cat"})
        tasks.append(_task(lab, "PetFinder's cats (months)", cats, stratify=False))
    if abalone := _file(lab, ABALONE):
        rings = zoo.read(abalone, header=False, target=9)
        years = replace(rings, y=rings.y + 1.5)
        tasks.append(_task(lab, "abalone (years)", years, stratify=False))
    return tasks or [_stand_in(lab, "diabetes", "ages", zoo.read("diabetes"), stratify=False)]


def houses(lab: Lab, columns: list[str], stand_in_columns: list[str]) -> Task:
    reading = {"target": "price", "columns": columns, "categories": "zipcode"}
    if _is_own(lab):
        return _own(lab, max_rows=lab.size(2000, 20_000, 200_000), **reading)
    if sales := _file(lab, HOUSES):
        return _task(lab, "King County's house sales", zoo.read(sales, **reading), stratify=False)
    patients = zoo.read("diabetes", columns=stand_in_columns)
    return _stand_in(lab, "diabetes", "house sales", patients, stratify=False)


def _is_own(lab: Lab) -> bool:
    """Whether --data is one data set, and not a folder of the usual files."""
    usual = (CATS, ANIMALS, MNIST, PETS, ABALONE, HOUSES)
    if lab.options.data and not any(_file(lab, name) for name in usual):
        return True
    if given := [name for name in READING if getattr(lab.options, name) is not None]:
        option = given[0].replace("_", "-")
        raise zoo.InputError(f"--{option} describes your own data set. Pass that with --data.")
    return False


def _file(lab: Lab, name: str) -> Path | None:
    folder = lab.options.data or os.environ.get("ZOO_DATA")
    return Path(folder, name) if folder and Path(folder, name).exists() else None


def _own(lab: Lab, max_rows: int, stratify: bool = False, **usual: Any) -> Task:
    """Samples about `max_rows` rows of a large data set, so that it takes no longer than usual."""
    reading = usual | {name: getattr(lab.options, name) or usual.get(name) for name in READING}
    data, note = zoo.read(lab.options.data, **reading), ""
    if len(data) > max_rows:
        note = f", a sample of its {len(data):,} rows"
        _, data = zoo.split(data, max_rows / len(data), stratify)
    return _task(lab, Path(lab.options.data).name, data, stratify=stratify, note=note)


def _own_images(lab: Lab, max_rows: int) -> Task:
    task = _own(lab, max_rows, stratify=True)
    if task.train.x.ndim < 3:
        raise zoo.InputError(f"This experiment needs images, but {task.name} has flat rows.")
    return task


def _digits(enlarge: int = 1, **choice: Any) -> zoo.Dataset:
    digits = zoo.read("digits")
    images = (digits.x.reshape(-1, 8, 8) * (255 / 16)).round().astype(np.uint8)
    return zoo.read((images.repeat(enlarge, axis=1).repeat(enlarge, axis=2), digits.y), **choice)


def _stand_in(lab: Lab, name: str, real: str, data: zoo.Dataset, stratify: bool = True) -> Task:
    note = f", built in, as a stand-in for {real}"
    return _task(lab, name, data, stratify=stratify, note=note)


def _task(lab: Lab, name: str, *parts: zoo.Dataset, stratify: bool = True, note: str = "") -> Task:
    train, test = parts if len(parts) == 2 else zoo.split(parts[0], 0.2, stratify)
    lab.uses(f"{name}{note}; {len(train):,} training and {len(test):,} test examples")
    return Task(name, train, test)
