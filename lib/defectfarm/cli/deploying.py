"""The commands that take a model into use."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from defectfarm import api
from defectfarm.cli.common import (
    Columns,
    Encoding,
    Host,
    Image,
    Json,
    Sources,
    emit,
    emit_rows,
    pairs,
    passed_over_lines,
    printable,
    wait_until_interrupted,
)
from defectfarm.errors import UserError

app = typer.Typer()

PrecisionOption = Annotated[
    float | None, Option(help="How often answers that are not marked for review must be right.")
]
_SHOWN = ["name", "version", "model", "known_classes", "speed", "summary"]


@app.command()
def promote(
    run: str,
    model: Annotated[str, Option("--as", help="The name to serve it under.")],
    unit: Annotated[str | None, Option(help="This unit, not the best on validation data.")] = None,
    precision: PrecisionOption = None,
    force: Annotated[bool, Option("--force", help="Even if it is worse or lacks a class.")] = False,
    as_json: Json = False,
) -> None:
    """Make a run's model the current version of a served model."""
    emit(api.promote(run, model, unit, precision, force), as_json, _SHOWN)


@app.command()
def rollback(model: str, as_json: Json = False) -> None:
    """Go back to a model's previous version."""
    emit(api.rollback(model), as_json, _SHOWN)


@app.command()
def review(
    model: str,
    precision: PrecisionOption = None,
    below: Annotated[float | None, Option(help="The confidence itself.")] = None,
    as_json: Json = False,
) -> None:
    """Move the confidence under which a model's answers are marked for review."""
    emit(api.review(model, precision, below), as_json, _SHOWN)


@app.command()
def predict(
    model: str,
    sources: Sources,
    position: Annotated[
        tuple[int, int] | None, Option(metavar="X Y", help="The defect's place in the frame.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="A .csv or .parquet file, or where a KLARF's copy goes.")
    ] = None,
    code: Annotated[
        list[str] | None, Option(metavar="CLASS=NUMBER", help="For a class that a KLARF lacks.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Also replace the classes that a KLARF has already.")
    ] = False,
    column: Columns = None,
    image: Image = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Classify images with a promoted model."""
    try:
        codes = {name: int(text) for name, text in pairs(code, name_is_free_text=True).items()}
    except ValueError as error:
        raise UserError("--code takes a whole number, as in scratch=12.") from error
    result = api.predict(
        model,
        *sources,
        position=position,
        columns=pairs(column),
        image=image,
        out=out,
        codes=codes,
        overwrite=overwrite,
        encoding=encoding,
        listed=as_json or not out,
    )
    if out:
        emit(result, as_json)
    else:
        columns = ["image", "page", "pixel_x", "pixel_y", "label", "confidence", "review"]
        emit_rows(result, as_json, "predictions", [*columns, "defect_x", "defect_y", "error"])
        for note in result["notes"]:
            typer.echo(printable(note), err=True)
        for line in passed_over_lines(result["passed_over"]):
            typer.echo(f"passed over, {line}", err=True)
    if failed := result["problems"]:
        raise UserError(f"{len(failed)} of {result['rows']} images got no label. {failed[0]}.")


@app.command()
def evaluate(model: str, dataset: str, split: str = "test", as_json: Json = False) -> None:
    """Score a promoted model on a data set."""
    emit(api.evaluate(model, dataset, split), as_json)


@app.command()
def serve(
    host: Host = "127.0.0.1",
    port: int = 8000,
    replicas: Annotated[int | None, Option(help="Unset, their number follows the load.")] = None,
    gpus: Annotated[float | None, Option(help="A replica's share of a GPU. 0 uses none.")] = None,
    wait_minutes: Annotated[
        float | None, Option(help="How long replicas may take to start.")
    ] = None,
    log_mb: Annotated[float, Option(help="Room for each model's log of answers.")] = 0,
    detach: Annotated[bool, Option("--detach", help="Leave it running on the cluster.")] = False,
    stop: Annotated[bool, Option("--stop", help="Stop the one on the cluster.")] = False,
    as_json: Json = False,
) -> None:
    """Serve every promoted model until interrupted."""
    settings = {"host": host, "port": port, "replicas": replicas, "log_mb": log_mb}
    settings |= {"gpus": gpus} | ({} if wait_minutes is None else {"wait_minutes": wait_minutes})
    if stop or detach:
        emit(api.stop_serving() if stop else api.deploy(**settings), as_json)
        return
    with api.serve(**settings) as address:
        wait_until_interrupted(f"Serving at {address} with a form at /docs")


@app.command()
def log(
    model: str,
    out: Annotated[Path, Option(help="An empty folder.")],
    as_json: Json = False,
) -> None:
    """Write out the endpoint's log, with the images marked for review ready to import."""
    emit(api.export_log(model, out), as_json)
