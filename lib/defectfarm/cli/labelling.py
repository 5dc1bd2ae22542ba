"""The command that labels a data set."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from defectfarm import api
from defectfarm.cli.options import Host
from defectfarm.cli.output import OF_A_RUN, Json, emit, wait_until_interrupted
from defectfarm.errors import UserError

app = typer.Typer()


@app.command()
def label(
    dataset: str,
    overrides: Annotated[
        list[str] | None,
        Argument(metavar="[key=value ...]", help="As for a simulation. They are kept."),
    ] = None,
    host: Host = "127.0.0.1",
    port: int = 8001,
    out: Annotated[Path | None, Option(help="Write a batch into this empty folder.")] = None,
    count: Annotated[int, Option(min=1, help="Images in that batch.")] = 100,
    back: Annotated[Path | None, Option(help="Record the labels in a batch's file.")] = None,
    by: Annotated[str | None, Option(help="Who filled it in. Unset, this user.")] = None,
    finish: Annotated[bool, Option("--finish", help="Store the labels, and train.")] = False,
    as_json: Json = False,
) -> None:
    """Label a data set on a page, while a model learns what to ask."""
    settings = overrides or []
    if bool(out) + bool(back) + finish > 1:
        raise UserError("Give one of --out, --back and --finish at a time.")
    if out:
        emit(api.send_batch(dataset, out, *settings, count=count), as_json)
    elif back:
        emit(api.take_batch(dataset, back, by), as_json)
    elif finish:
        emit(api.finish_labelling(dataset, *settings), as_json, OF_A_RUN)
    else:
        with api.label(dataset, *settings, host=host, port=port) as address:
            wait_until_interrupted(f"Open {address} to label")
