"""Test accuracy and wall time of `zoo train` on three real image data sets, over three seeds.

    scripts/run scripts/benchmark images --data FOLDER

Every run is a new process.
"""

import argparse
import tarfile
import tempfile
from pathlib import Path

import numpy as np

import zoo
from benchmarks.common import MNIST, add_data_option, data_file, print_header, print_row, run_zoo

SEEDS = (0, 1, 2)
ROWS = ("", "--model logistic", "--features pixels", "--features resnet18")
ROWS += ("--conv 16,32 --gradients manual",)


def data_sets(folder: Path | None, scratch: Path) -> dict[str, tuple[Path, Path]]:
    with tarfile.open(data_file(folder, "cifar_cat_lion_lizard.tar.gz")) as archive:
        archive.extractall(scratch / "animals", filter="data")
    digits = zoo.read(data_file(folder, MNIST))
    x, y, tested = digits.x, digits.y, np.arange(len(digits)) % 5 == 4
    mnist = scratch / "mnist.npz"
    np.savez(mnist, x_train=x[~tested], y_train=y[~tested], x_test=x[tested], y_test=y[tested])
    cats_train, cats_test = (data_file(folder, f"{s}_catvnoncat.h5") for s in ("train", "test"))
    return {
        "Cat or not": (cats_train, cats_test),
        "Cat, lion, lizard": (scratch / "animals", scratch / "animals"),
        "MNIST's 10,000": (mnist, mnist),
    }


def cell(train: Path, test: Path, options: str) -> str:
    if "resnet" in options and train.name == "mnist.npz":
        return ""  # the ResNet was trained on photos
    if "catvnoncat" not in train.name:
        options = options.replace("logistic", "softmax")
    arguments = ["train", train, "--test", test, *options.split()]
    runs = [run_zoo(*arguments, "--seed", seed) for seed in SEEDS]
    accuracies = [100 * result.output["test"]["accuracy"] for result in runs]
    spread = f"{min(accuracies):.1f} to {max(accuracies):.1f}"
    return f"{np.mean(accuracies):.1f}% ({spread}), {max(result.seconds for result in runs):.0f} s"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_option(parser)
    parser.add_argument(
        "rows",
        nargs="*",
        default=ROWS,
        metavar="OPTIONS",
        help='the options for one row of the table, such as "--features resnet18"',
    )


def run(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        sets = data_sets(args.data, Path(scratch))
        print_header("Options", *sets)
        for options in args.rows:
            cells = [cell(train, test, options) for train, test in sets.values()]
            print_row(f"`{options}`" if options else "None", *cells)
