"""The limit that predictions are measured against."""

import io

import numpy as np
import onnxruntime
from PIL import Image


class Bare:
    """The least that any server must do: decode, and run the session."""

    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)

    def __call__(self, files):
        pixels = np.stack([np.atleast_3d(Image.open(io.BytesIO(file))) for file in files])
        parts = (pixels[start : start + 4] for start in range(0, len(pixels), 4))
        powers = np.exp(np.concatenate([self.session.run(None, {"pixels": p})[0] for p in parts]))
        return (powers / powers.sum(1, keepdims=True)).tolist()
