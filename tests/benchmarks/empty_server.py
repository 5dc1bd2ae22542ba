"""What HTTP alone costs: uvicorn on every core reads each request and answers with nothing."""

import os

import typer
import uvicorn


async def app(scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    headers = [(b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b"{}"})


def main(port: int = 8000):
    options = {"workers": os.cpu_count(), "log_level": "error", "lifespan": "off"}
    uvicorn.run("tests.benchmarks.empty_server:app", port=port, **options)


if __name__ == "__main__":
    typer.run(main)
