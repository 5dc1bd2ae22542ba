"""The command line."""

import io
import sys

from defectfarm.cli import deploying, labelling
from defectfarm.cli.commands import app
from defectfarm.cli.output import printable
from defectfarm.errors import UserError

app.add_typer(labelling.app)
app.add_typer(deploying.app)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names that the terminal cannot show
    try:
        app(prog_name="defectfarm")
    except UserError as error:
        sys.exit("\n".join(map(printable, f"Error: {error}".split("\n"))))
