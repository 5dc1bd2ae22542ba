"""Pretrained weights, by name from Hugging Face or from the folder `DEFECTFARM_WEIGHTS`."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from defectfarm.errors import UserError

VGG16 = "timm/vgg16.tv_in1k"
DINOV2 = "timm/vit_small_patch14_reg4_dinov2.lvd142m"
RESNET18 = "timm/resnet18.a1_in1k"
CONVNEXT_ATTO = "timm/convnext_atto.d2_in1k"
_FILE = "model.safetensors"


def weights_file(name: str) -> Path:
    if folder := os.environ.get("DEFECTFARM_WEIGHTS"):
        path = Path(folder).expanduser() / name / _FILE
        if not path.is_file():
            raise UserError(f"{path} is missing. Copy {_FILE} of huggingface.co/{name} there.")
        return path
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(name, _FILE), str):
        return Path(cached)  # without asking the network whether it is still the newest
    try:
        return Path(hf_hub_download(name, _FILE))
    except Exception as error:  # the hub's errors have no common base
        raise UserError(
            f"Cannot download the weights {name} ({type(error).__name__}). With no network, copy "
            f"{_FILE} of huggingface.co/{name} to FOLDER/{name}/ and set DEFECTFARM_WEIGHTS=FOLDER."
        ) from error


def why_missing(name: str) -> str:
    """Empty if the weights can be had."""
    return _looked_for(name, os.environ.get("DEFECTFARM_WEIGHTS"))


@cache
def _looked_for(name: str, folder: str | None) -> str:
    """Once for each place, since a missing network is slow to notice."""
    try:
        weights_file(name)
    except UserError as error:
        return str(error)
    return ""


def load_weights(name: str, keys: Iterable[str]) -> dict[str, Tensor]:
    """Every one of `keys`, or an error: no layer is ever left random."""
    path = weights_file(name)
    try:
        with safe_open(path, "pt") as stored:
            return {key: stored.get_tensor(key) for key in keys}
    except SafetensorError as error:
        raise UserError(f"{path} does not hold the weights of {name}: {error}") from error
