"""Runs a defectfarm command on the cluster that RAY_API_SERVER_ADDRESS names, as if it ran here.

It needs only ray[default]. What the command writes to --out or --maps arrives on this machine.
    python cluster/submit.py report RUN --out report.html
"""

import asyncio
import base64
import io
import logging
import shlex
import shutil
import sys
import tempfile
import zipfile
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from pathlib import Path
from typing import cast

import aiohttp
import yaml  # type: ignore[import-untyped]
from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient
from relay import EXIT_CODE, FILES, PROGRESS, RESULT, outputs

ROOT = Path(__file__).resolve().parents[1]
_HEADINGS = (PROGRESS, RESULT, FILES, EXIT_CODE)


def main(given: list[str]) -> int | str:
    """Returns the exit code, or what went wrong."""
    arguments = [
        part for one in given for part in (one.split("=", 1) if one.startswith("--") else [one])
    ]
    targets = {place: path.expanduser() for place, path in outputs(arguments).items()}
    for path in targets.values():
        if not path.parent.is_dir():
            return f"Error: There is no folder {path.parent}."
        if path.is_dir() and any(path.iterdir()):
            return f"Error: {path} is not an empty folder."
    logging.disable(logging.WARNING)  # Ray's notes on the upload
    client = JobSubmissionClient()
    job = client.submit_job(
        entrypoint=shlex.join(["python", "cluster/relay.py", *arguments]), runtime_env=_upload()
    )
    try:
        code, files = asyncio.run(_follow(client, job))
    except KeyboardInterrupt, RuntimeError, OSError, aiohttp.ClientError:
        return f"The job goes on. `ray job logs {job}` shows it, and `ray job stop {job}` stops it."
    if code is None:
        ending = client.get_job_info(job)
        return f"Error: The job's status is {ending.status}. {ending.message}"
    if files:
        _unpack(files, targets)
    return code


def _upload() -> dict[str, object]:
    settings = yaml.safe_load((ROOT / "jobs/runtime-env.yaml").read_text("utf-8"))
    modules = [str(ROOT / module) for module in settings["py_modules"]]
    return {**settings, "working_dir": str(ROOT), "py_modules": modules}


async def _follow(client: JobSubmissionClient, job: str) -> tuple[int | None, bytearray]:
    """Prints the progress and the result, without Ray's lines before them.

    Returns the exit code, or None if the command never came to its end, and the zipped files.
    """
    heading, files = None, bytearray()
    log = cast(AsyncGenerator[str], client.tail_job_logs(job))
    async with aclosing(log), aclosing(_lines(log)) as lines:
        async for line in lines:
            if line.endswith(_HEADINGS):  # a progress bar may leave its line open
                heading = next(filter(line.endswith, _HEADINGS))
            elif heading == EXIT_CODE:  # Ray would take seconds more to say that the job has ended
                return int(line), files
            elif heading == FILES:
                files += base64.b64decode(line)
            elif heading:
                print(line, file=sys.stdout if heading == RESULT else sys.stderr, flush=True)
    return None, files


async def _lines(chunks: AsyncIterator[str]) -> AsyncGenerator[str]:
    rest = ""
    async for chunk in chunks:
        *whole, rest = (rest + chunk).split("\n")
        for line in whole:
            yield line


def _unpack(files: bytearray, targets: dict[int, Path]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(io.BytesIO(files)).extractall(folder)
        for place, target in targets.items():
            for written in Path(folder, str(place)).iterdir():
                if written.is_dir():
                    shutil.copytree(written, target, dirs_exist_ok=True)
                else:
                    shutil.copy(written, target)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except (OSError, RuntimeError, AuthenticationError) as error:
        sys.exit(f"Error: {error}")
