"""The commands that take a model into use."""

import json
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
    Report,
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

Codes = Annotated[
    list[str] | None, Option(metavar="CLASS=NUMBER", help="For a class that a KLARF lacks.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Also replace the classes that a KLARF has already.")
]
ReviewCode = Annotated[
    int | None, Option(min=0, help="The KLARF class number for defects that are marked.")
]
LogMegabytes = Annotated[float, Option(help="Room for each model's log and review queue.")]
AuditShare = Annotated[float, Option(help="Of accepted answers, those that join that queue.")]


def _codes(options: list[str] | None) -> dict[str, int]:
    try:
        return {name: int(text) for name, text in pairs(options, name_is_free_text=True).items()}
    except ValueError as error:
        raise UserError("--code takes a whole number, as in scratch=12.") from error


def _alarm_lines(alarms: list[dict[str, str]]) -> list[str]:
    places = [", ".join(a[key] for key in ("lot", "step", "tool") if a.get(key)) for a in alarms]
    return [
        printable(f"Alarm{f' in {place}' * bool(place)}: {alarm['message']}")
        for alarm, place in zip(alarms, places, strict=True)
    ]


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
    report: Report = None,
    code: Codes = None,
    review_code: ReviewCode = None,
    overwrite: Overwrite = False,
    column: Columns = None,
    image: Image = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Classify images with a promoted model."""
    result = api.predict(
        model,
        *sources,
        position=position,
        columns=pairs(column),
        image=image,
        out=out,
        codes=_codes(code),
        overwrite=overwrite,
        encoding=encoding,
        listed=as_json or not (out or report),
        report=report,
        review_code=review_code,
    )
    if out or report:
        emit(result, as_json, [key for key in result if key not in ("alarms", "groups")])
    else:
        columns = ["image", "page", "pixel_x", "pixel_y", "label", "confidence", "review", "reason"]
        emit_rows(result, as_json, "predictions", [*columns, "defect_x", "defect_y", "error"])
        for note in result["notes"]:
            typer.echo(printable(note), err=True)
        for line in passed_over_lines(result["passed_over"]):
            typer.echo(f"passed over, {line}", err=True)
    for line in _alarm_lines(result["alarms"]):
        typer.echo(line, err=True)
    if failed := result["problems"]:
        raise UserError(f"{len(failed)} of {result['rows']} images got no label. {failed[0]}.")


@app.command()
def watch(
    model: str,
    inbox: Path,
    out: Annotated[Path, Option(help="The folder for classified copies and their reports.")],
    code: Codes = None,
    review_code: ReviewCode = None,
    overwrite: Overwrite = False,
    image: Image = None,
    encoding: Encoding = None,
    settle: Annotated[float, Option(help="Seconds that a lot's files must be unchanged.")] = 2,
    patience: Annotated[float, Option(help="The same, before a bad lot is set aside.")] = 60,
    skip_bad_rows: Annotated[
        bool, Option("--skip-bad-rows", help="Deliver a lot although some images are bad.")
    ] = False,
    log_mb: LogMegabytes = 0,
    audit_share: AuditShare = 0.01,
    once: Annotated[bool, Option("--once", help="Stop when the inbox is done.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print a JSON object for each lot.")] = False,
) -> None:
    """Classify the KLARF files that land in a folder, until interrupted."""
    lots = api.watch(
        model,
        inbox,
        out,
        image=image,
        codes=_codes(code),
        overwrite=overwrite,
        review_code=review_code,
        encoding=encoding,
        settle=settle,
        patience=patience,
        skip_bad_rows=skip_bad_rows,
        log_mb=log_mb,
        audit_share=audit_share,
        once=once,
    )
    typer.echo(f"Watching {inbox}. Ctrl-C stops it.", err=True)
    for lot in lots:
        if as_json:
            lines = [json.dumps(lot)]
        elif lot.cause:
            lines = [*map(printable, f"{lot.file} is set aside. {lot.cause}".splitlines())]
        else:
            done = f"{lot.file}: {lot.rows:,} classified, {lot.review:,} for review, in {lot.out}"
            lines = [printable(done), *_alarm_lines(lot["alarms"])]
        print(*lines, sep="\n", flush=True)


@app.command()
def monitor(
    model: str,
    hours: Annotated[float, Option(help="How far back to look.")] = 24,
    lot: str | None = None,
    step: str | None = None,
    tool: str | None = None,
    as_json: Json = False,
) -> None:
    """Show the alarms of what the endpoint and `watch` have answered."""
    result = api.monitor(model, hours, lot, step, tool)
    emit(result, as_json, ["model", "version", "hours", "images", "review", "classes", "notes"])
    if as_json:
        return
    alarms = result.alarms + [own | alarm for own in result.lots for alarm in own["alarms"]]
    quiet = "No alarm was raised." if result.images else "Nothing was answered in that time."
    print(*_alarm_lines(alarms) or [quiet], sep="\n")
    if labelled := result.audit["labelled"]:
        low, high = result.audit["precision_interval"]
        print(
            f"Of {labelled:,} accepted answers that people checked, "
            f"{result.audit['precision']:.1%} were right (95% interval {low:.1%} to {high:.1%})."
        )


@app.command()
def serve(
    host: Host = "127.0.0.1",
    port: int = 8000,
    replicas: Annotated[int | None, Option(help="Unset, their number follows the load.")] = None,
    gpus: Annotated[float | None, Option(help="A replica's share of a GPU. 0 uses none.")] = None,
    wait_minutes: Annotated[
        float | None, Option(help="How long replicas may take to start.")
    ] = None,
    log_mb: LogMegabytes = 0,
    audit_share: AuditShare = 0.01,
    detach: Annotated[bool, Option("--detach", help="Leave it running on the cluster.")] = False,
    stop: Annotated[bool, Option("--stop", help="Stop the one on the cluster.")] = False,
    as_json: Json = False,
) -> None:
    """Serve every promoted model until interrupted."""
    settings = {"host": host, "port": port, "replicas": replicas, "log_mb": log_mb}
    settings |= {"gpus": gpus, "audit_share": audit_share}
    settings |= {} if wait_minutes is None else {"wait_minutes": wait_minutes}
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
