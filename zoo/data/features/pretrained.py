"""Downloads timm's ResNet weights from the Hugging Face Hub once, and verifies them."""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from jaxtyping import Float

from zoo.errors import InputError, unknown

_FILE = "model.safetensors"


@dataclass(frozen=True)
class PretrainedWeights:
    repo: str
    revision: str
    sha256: str
    width: int  # of the pooled features


MODELS = {
    "resnet18": PretrainedWeights(
        repo="timm/resnet18.a1_in1k",
        revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
        sha256="80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        width=512,
    ),
    "resnet50": PretrainedWeights(
        repo="timm/resnet50.a1_in1k",
        revision="767268603ca0cb0bfe326fa87277f19c419566ef",
        sha256="773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
        width=2048,
    ),
}


@cache
def load_weights(name: str) -> dict[str, Float[np.ndarray, "..."]]:
    """The weights for `resnet.pooled`. Every caller gets the same arrays: do not change them."""
    import safetensors.numpy

    from zoo.data.features.resnet import fold_batch_norm

    if name not in MODELS:
        raise unknown("pretrained model", name, MODELS)
    path = _cached_or_downloaded(name)
    content = path.read_bytes()
    if (checksum := hashlib.sha256(content).hexdigest()) != MODELS[name].sha256:
        raise InputError(
            f"The {name} weights are damaged or altered: their SHA-256 checksum is {checksum}, not "
            f"{MODELS[name].sha256}. Delete {path.resolve()}, and they will be downloaded again."
        )
    return fold_batch_norm(safetensors.numpy.load(content))


def _cached_or_downloaded(name: str) -> Path:
    import huggingface_hub as hub
    from huggingface_hub import constants

    repo, revision = MODELS[name].repo, MODELS[name].revision
    if isinstance(cached := hub.try_to_load_from_cache(repo, _FILE, revision=revision), str):
        return Path(cached)
    try:
        # The download retries a dead connection for minutes; this request is made only once.
        url = hub.hf_hub_url(repo, _FILE, revision=revision)
        hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hub.hf_hub_download(repo, _FILE, revision=revision))
    except Exception as error:  # the hub's client passes on its HTTP library's own errors
        raise InputError(
            f"The {name} weights are not on this machine, and could not be downloaded from "
            f"huggingface.co: {str(error) or type(error).__name__}\n"
            "Go online and try again, or train with --features patches, which needs no download. "
            f"Or, on a machine that is online, run `hf download {repo} {_FILE} --revision "
            f"{revision} --cache-dir weights`, and copy all that is in weights/ into "
            f"{constants.HF_HUB_CACHE} here."
        ) from error
