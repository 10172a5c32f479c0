"""Writes timm's own pooled features of a few synthetic images, which the tests hold ours to.

Run it from the project's folder, in a separate environment with torch, torchvision and timm:

    python scripts/make_resnet_reference.py
"""

from pathlib import Path

import numpy as np
import timm
import torch

MODELS = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k"}
SIZES = [(32, 32), (33, 47), (70, 45), (128, 128), (224, 224)]
OUT = Path(__file__).parents[1] / "tests" / "data" / "resnet_reference.npz"


def two_images(height, width, random):
    """Blocks of colour: they have edges to respond to, and compress well."""
    blocks = random.integers(0, 256, (2, 7, 9, 3), dtype=np.uint8)
    return blocks[:, np.arange(height) * 7 // height][:, :, np.arange(width) * 9 // width]


def timm_features(model, images):
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    x = (torch.tensor(images) / 255 - mean) / std
    with torch.no_grad():
        return model(x.permute(0, 3, 1, 2)).numpy()


def main():
    random = np.random.default_rng(0)
    images = {f"{height}x{width}": two_images(height, width, random) for height, width in SIZES}
    arrays = {f"images_{size}": batch for size, batch in images.items()}
    for name, published in MODELS.items():
        model = timm.create_model(published, pretrained=True, num_classes=0).eval()
        arrays |= {f"{name}_{size}": timm_features(model, batch) for size, batch in images.items()}
    np.savez_compressed(
        OUT, **arrays, made_by=f"timm {timm.__version__}, torch {torch.__version__}"
    )


if __name__ == "__main__":
    main()
