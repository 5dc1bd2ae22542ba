"""Imports the user's own code, which a job names as `package.module:name`."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from defectfarm.errors import UserError


def is_import_path(name: str) -> bool:
    return ":" in name


def imported(path: str) -> Any:
    """It also looks in the current folder, which is the upload in a submitted job."""
    if path.startswith("__main__:"):
        raise UserError(f"Workers cannot import {path}. Move it into a file of its own.")
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:  # the user's module may raise anything
        raise UserError(
            f"Cannot import {path}: {type(error).__name__}: {error}. It must be installed, or lie "
            "in the current folder."
        ) from error
