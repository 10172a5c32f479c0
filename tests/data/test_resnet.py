"""Our ResNets against timm's own output, which scripts/make_resnet_reference.py recorded."""

import subprocess
import sys
from pathlib import Path

import huggingface_hub as hub
import jax
import numpy as np
import pytest
from huggingface_hub import constants  # read at import, so the hub's usual cache is the one used

from zoo.data.features import pretrained, resnet
from zoo.errors import InputError

with np.load(Path(__file__).with_name("resnet_reference.npz")) as archive:
    REFERENCE = dict(archive)
SIZES = [key.removeprefix("images_") for key in REFERENCE if key.startswith("images_")]
ROUNDING = 1e-4  # of float32, through up to 50 layers, in features of up to 10

load_afresh = pretrained.load_weights.__wrapped__


def weights_or_skip(name):
    try:
        return pretrained.load_weights(name)
    except InputError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip(str(error).splitlines()[0])


@pytest.fixture
def cached_file(tmp_path, monkeypatch):
    """Where resnet18 belongs in an empty cache, on a machine that is offline."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    revision = pretrained.MODELS["resnet18"].revision
    folder = tmp_path / "models--timm--resnet18.a1_in1k" / "snapshots" / revision
    folder.mkdir(parents=True)
    return folder / "model.safetensors"


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", pretrained.MODELS)
def test_features_are_timms(name, size):
    features = resnet.pooled(weights_or_skip(name), REFERENCE[f"images_{size}"])
    assert features.shape == (2, pretrained.MODELS[name].width)
    np.testing.assert_allclose(features, REFERENCE[f"{name}_{size}"], rtol=0, atol=ROUNDING)


def test_features_are_the_same_float32_under_x64():
    weights, images = weights_or_skip("resnet18"), REFERENCE["images_33x47"]
    with jax.enable_x64(True):
        features = np.asarray(resnet.pooled(weights, images))
    np.testing.assert_array_equal(features, np.asarray(resnet.pooled(weights, images)), strict=True)


def test_an_image_does_not_depend_on_the_others_in_its_batch():
    weights, (first, second) = weights_or_skip("resnet18"), REFERENCE["images_33x47"]
    beside_another = resnet.pooled(weights, np.stack([first, second]))
    beside_padding = resnet.pooled(weights, np.stack([first, np.zeros_like(first)]))
    np.testing.assert_array_equal(beside_another[0], beside_padding[0])


def test_cached_weights_need_no_network(monkeypatch):
    weights = weights_or_skip("resnet18")
    assert pretrained.load_weights("resnet18") is weights
    for request in ("get_hf_file_metadata", "hf_hub_download"):
        monkeypatch.setattr(hub, request, lambda *_, **__: pytest.fail("the hub was asked"))
    np.testing.assert_array_equal(load_afresh("resnet18")["conv1.bias"], weights["conv1.bias"])


def test_being_offline_is_explained(cached_file, tmp_path):
    with pytest.raises(InputError, match="could not be downloaded") as refusal:
        load_afresh("resnet18")
    for cure in ("features='patches'", "hf download timm/resnet18.a1_in1k", str(tmp_path)):
        assert cure in str(refusal.value)


def test_a_dead_connection_is_not_retried(cached_file, monkeypatch):
    attempts = []

    def unreachable(*args, **options):
        attempts.append(args)
        raise ConnectionError("no route to host")

    monkeypatch.setattr(hub, "get_hf_file_metadata", unreachable)
    monkeypatch.setattr(hub, "hf_hub_download", unreachable)
    with pytest.raises(InputError, match="no route to host"):
        load_afresh("resnet18")
    assert len(attempts) == 1


def test_other_weights_are_refused_by_their_checksum(cached_file):
    cached_file.write_bytes(b"not the published file")
    with pytest.raises(InputError, match="checksum") as refusal:
        load_afresh("resnet18")
    assert f"Delete {cached_file.resolve()}" in str(refusal.value)


def test_an_unknown_model_is_answered():
    with pytest.raises(InputError, match="Did you mean 'resnet18'"):
        pretrained.load_weights("resnet-18")


def test_listing_the_models_imports_nothing_slow():
    code = "import sys, zoo.data.features.pretrained; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"jax", "PIL", "pandas", "huggingface_hub"}.isdisjoint(imported)
