"""The command line."""

import atexit
import gc
import io
import sys

from defectfarm.cli import deploying, qualifying
from defectfarm.cli.commands import app
from defectfarm.cli.common import printable
from defectfarm.errors import UserError

app.add_typer(qualifying.app)
app.add_typer(deploying.app)


def _skip_the_last_collection() -> None:
    if "triton" not in sys.modules:  # it would list its uncollected objects as leaks
        gc.freeze()


def main() -> None:
    # Searching the libraries' objects for garbage would take up to a third of a command's time.
    gc.set_threshold(50_000)
    atexit.register(_skip_the_last_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names that the terminal cannot show
    try:
        app(prog_name="defectfarm")
    except UserError as error:
        sys.exit("\n".join(map(printable, f"Error: {error}".split("\n"))))
