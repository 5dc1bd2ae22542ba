"""The same ONNX model behind LitServe, with a worker for each core as its documentation advises."""

import litserve
import typer
from fastapi import Request

from tests.benchmarks.bare import Bare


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
