"""Exports a classifier to ONNX: 8-bit crops in, logits and perhaps a heatmap out."""

import logging
import warnings

import torch
from torch import Tensor, nn

from defectfarm.models.classifier import Classifier


class _FromPixels(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        return self.classifier.outputs(self.classifier.images(pixels))


def to_onnx(classifier: Classifier) -> bytes:
    shape = classifier.shape
    example = torch.zeros(2, shape.size, shape.size, shape.channels, dtype=torch.uint8)
    module = _FromPixels(classifier).eval()
    for chatty in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            (example,),
            input_names=["pixels"],
            output_names=list(module(example)),
            dynamic_shapes=({0: "images"},),
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
    return bytes(model.SerializeToString())
