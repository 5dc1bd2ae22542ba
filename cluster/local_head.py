"""A Ray head on this machine's loopback that takes `ray job submit`. Ctrl-C stops it."""

import threading

import typer

from defectfarm.farm.startup import private_ray


def main(port: int = 8265) -> None:
    with private_ray(jobs_port=port):
        print(f"Ready: export RAY_API_SERVER_ADDRESS=http://127.0.0.1:{port}", flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    typer.run(main)
