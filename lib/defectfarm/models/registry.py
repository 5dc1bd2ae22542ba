"""The models that a job can name: those listed here, `timm/NAME`, and `package.module:Class`."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any

import torch
from pydantic import AfterValidator

from defectfarm.errors import UserError, suggestion
from defectfarm.models.anomaly.adapters import as_clusters, as_detector
from defectfarm.models.anomaly.base import AnomalyDetector
from defectfarm.models.anomaly.clusters import AutoencoderClusters, Clusters, VggClusters
from defectfarm.models.anomaly.heads import AutoencoderMlp, VggHead
from defectfarm.models.anomaly.patches import PatchDetector
from defectfarm.models.backbones import PooledTimm
from defectfarm.models.classifier import Classifier
from defectfarm.models.classifiers import transfer
from defectfarm.models.classifiers.auto import Auto
from defectfarm.models.classifiers.compact import COARSE, CoarseCompact, Compact
from defectfarm.models.classifiers.paper_networks import Mlp, SqueezeNet
from defectfarm.models.classifiers.svm import SupportVectors
from defectfarm.plugins import imported, is_import_path
from defectfarm.settings import Settings
from defectfarm.training.devices import channels_last, seeded
from defectfarm.training.inputs import Shape

MODELS: dict[str, type[Classifier]] = {
    "auto": Auto,
    "compact": Compact,
    COARSE: CoarseCompact,
    "dinov2": transfer.FrozenDinoV2,
    "dinov2-tuned": transfer.TunedDinoV2,
    "resnet18": transfer.FrozenResNet18,
    "resnet18-tuned": transfer.TunedResNet18,
    transfer.ATTO: transfer.TunedAtto,
    "squeezenet": SqueezeNet,
    "mlp": Mlp,
    "svm": SupportVectors,
}
DETECTORS: dict[str, type[AnomalyDetector]] = {
    "default": PatchDetector,
    "compact": as_detector(Compact),
    "autoencoder_mlp": AutoencoderMlp,
    "vgg16": VggHead,
    "autoencoder_kmeans": AutoencoderClusters,
    "vgg16_kmeans": VggClusters,
}
DETECTOR_PREFIX, CLUSTERS_PREFIX = "recogniser:", "clusters:"
"""They start the stored name of a model that was trained by `compare`, or by `cluster`."""


@cache
def model_class(name: str) -> type[Classifier]:
    """`name` is as a job or a stored run gives it."""
    if name.startswith(CLUSTERS_PREFIX):
        own = name.removeprefix(CLUSTERS_PREFIX)
        kind = _listed_or_loaded(
            own, {n: k for n, k in DETECTORS.items() if issubclass(k, Clusters)}
        )
        return kind if issubclass(kind, Clusters) else as_clusters(kind)
    if name.startswith(DETECTOR_PREFIX):
        kind = _listed_or_loaded(name.removeprefix(DETECTOR_PREFIX), DETECTORS)
        return kind if issubclass(kind, AnomalyDetector) else as_detector(kind)
    return _listed_or_loaded(name, MODELS)


def _listed_or_loaded(name: str, listed: Mapping[str, type[Classifier]]) -> type[Classifier]:
    if name in listed:
        return listed[name]
    if name.startswith("timm/"):
        return _frozen_timm(name)
    if not is_import_path(name):
        raise UserError(f"unknown model {name!r}. {suggestion(name, listed)}")
    if not isinstance(kind := imported(name), type) or not issubclass(kind, Classifier):
        raise UserError(f"{name} is not a subclass of defectfarm's Network or Classifier.")
    return kind


def _frozen_timm(name: str) -> type[Classifier]:
    import timm

    if not timm.is_model(architecture := name.removeprefix("timm/")):
        raise UserError(f"unknown model {name!r}. {suggestion(architecture, timm.list_models())}")
    try:
        facts = timm.get_pretrained_cfg(architecture)
    except RuntimeError as error:
        raise UserError(f"unknown model {name!r}. {error}") from error
    if facts is None or not facts.hf_hub_id:
        raise UserError(f"timm has no pretrained weights for {architecture}.")
    tagged = f"timm/{facts.architecture}.{facts.tag}".removesuffix(".None")

    class NamedBackbone(PooledTimm):
        weights = tagged

    return transfer.frozen(NamedBackbone)


def names_a_model(prefix: str = "") -> AfterValidator:
    """Checks a field that names a model."""

    def check(name: str) -> str:
        try:
            model_class(prefix + name)
        except UserError as error:
            raise ValueError(str(error)) from error
        return name

    return AfterValidator(check)


ModelName = Annotated[str, names_a_model()]


@cache
def listed_keys() -> dict[str, type[Settings]]:
    """The settings of the listed models, each with a class that has it."""
    kinds = (*MODELS.values(), *DETECTORS.values())
    return {key: kind.Config for kind in kinds for key in kind.Config.known_keys()}


def is_default(key: str, value: Any) -> bool:
    config = listed_keys().get(key)
    return config is not None and config.picked_from({key: value}) == config.picked_from({})


def build(
    name: str,
    shape: Shape,
    settings: Mapping[str, Any] = {},
    seed: int = 0,
    device: torch.device | None = None,
) -> Classifier:
    """The model takes those of `settings` that it has a key for."""
    kind = model_class(name)
    with seeded(seed):
        return channels_last(kind(shape, kind.Config.picked_from(settings)), device)
