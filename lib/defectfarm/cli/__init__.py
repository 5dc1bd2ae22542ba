"""The command line."""

import sys

from defectfarm.cli.commands import app
from defectfarm.errors import UserError


def main() -> None:
    try:
        app(prog_name="defectfarm")
    except UserError as error:
        sys.exit(f"Error: {error}")
