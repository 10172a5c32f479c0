"""Test accuracy and wall time of `zoo train` on three real sets of images, over three seeds.

    ZOO_DATA=FOLDER python scripts/measure_images.py [OPTIONS…]

Each argument is one row's options, such as "--features resnet18". Every run is a new process.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np

import zoo

SEEDS = (0, 1, 2)
ROWS = ("", "--model logistic", "--features pixels", "--features resnet18")
ROWS += ("--conv 16,32 --gradients manual",)


def data_sets(folder: Path, scratch: Path) -> dict[str, tuple[Path, Path]]:
    with tarfile.open(folder / "cifar_cat_lion_lizard.tar.gz") as archive:
        archive.extractall(scratch / "animals", filter="data")
    digits = zoo.read(folder / "mnist" / "t10k-images-idx3-ubyte.gz")
    x, y, tested = digits.x, digits.y, np.arange(len(digits)) % 5 == 4
    mnist = scratch / "mnist.npz"
    np.savez(mnist, x_train=x[~tested], y_train=y[~tested], x_test=x[tested], y_test=y[tested])
    return {
        "Cat or not": (folder / "train_catvnoncat.h5", folder / "test_catvnoncat.h5"),
        "Cat, lion, lizard": (scratch / "animals", scratch / "animals"),
        "MNIST's 10,000": (mnist, mnist),
    }


def cell(train: Path, test: Path, options: str, scratch: Path) -> str:
    if "catvnoncat" not in train.name:
        options = options.replace("logistic", "softmax")
    accuracies, seconds = [], []
    for seed in SEEDS:
        words = [train, "--test", test, "--seed", seed, "--out", scratch / "out", *options.split()]
        began = time.perf_counter()
        command = [sys.executable, "-m", "zoo", "train", *map(str, words), "--overwrite", "--json"]
        accuracies.append(100 * json.loads(subprocess.check_output(command))["test"]["accuracy"])
        seconds.append(time.perf_counter() - began)
    spread = f"{min(accuracies):.1f} to {max(accuracies):.1f}"
    return f"{np.mean(accuracies):.1f}% ({spread}), {max(seconds):.0f} s"


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        sets = data_sets(Path(os.environ["ZOO_DATA"]), scratch)
        print(f"| Options | {' | '.join(sets)} |\n|{' --- |' * (1 + len(sets))}")
        for options in sys.argv[1:] or ROWS:
            skipped = {"MNIST's 10,000"} if "resnet" in options else set()  # they are no photos
            cells = ["" if n in skipped else cell(*sets[n], options, scratch) for n in sets]
            print(f"| {f'`{options}`' if options else 'None'} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
