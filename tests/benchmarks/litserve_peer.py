"""The same ONNX model behind LitServe, with a worker for each core as its documentation advises."""

import io

import litserve
import numpy as np
import onnxruntime
import typer
from fastapi import Request
from PIL import Image


class Bare:
    """The least that any server must do: decode, and run the session."""

    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)

    def __call__(self, files):
        pixels = np.stack([np.asarray(Image.open(io.BytesIO(file))) for file in files])
        parts = (pixels[start : start + 4] for start in range(0, len(pixels), 4))
        powers = np.exp(np.concatenate([self.session.run(None, {"pixels": p})[0] for p in parts]))
        return (powers / powers.sum(1, keepdims=True)).tolist()


class Peer(litserve.LitAPI):
    def __init__(self, path):
        super().__init__()
        self.path = path

    def setup(self, device):
        self.model = Bare(self.path)

    def decode_request(self, request: Request):
        return [upload.file.read() for upload in request.getlist("file")]

    def predict(self, files):
        return {"probabilities": self.model(files)}


def main(path: str, port: int = 8000):
    server = litserve.LitServer(Peer(path), accelerator="cpu", workers_per_device=2)
    server.run("127.0.0.1", port, log_level="error", generate_client_file=False)


if __name__ == "__main__":
    typer.run(main)
