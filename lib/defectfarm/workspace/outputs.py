"""What commands write outside the workspace: files, and lines for people."""

import os
import re
import sys
from pathlib import Path

from defectfarm.errors import UserError

CLEAR_LINE = "\r\x1b[K"


def say(message: str) -> None:
    """On standard error, since standard output belongs to the command's result."""
    # On a terminal, a progress bar may be on this line.
    print(CLEAR_LINE * sys.stderr.isatty() + message, file=sys.stderr, flush=True)


def would_vanish(path: Path) -> bool:
    """A submitted job runs in Ray's temporary copy of the uploaded folder."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and (
        not path.is_absolute() or "runtime_resources" in path.resolve().parts
    )


def output_path(given: Path | str) -> Path:
    """Refuses a place where the user would not find the result afterwards."""
    path = Path(given).expanduser()
    if re.match(r"[a-z][a-z0-9]+:/", str(path)):
        raise UserError(f"{given} is an address, and this command writes only to a local path.")
    if would_vanish(path):
        raise UserError(
            f"{given} would vanish with this job's upload. Write to an absolute path on a disk "
            "that you can reach, such as the folder that the cluster shares."
        )
    return path


def check_is_empty(folder: Path) -> None:
    """Refuses a folder that is about to be filled, if it holds anything."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not an empty folder.")
