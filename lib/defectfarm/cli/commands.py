"""Each command is a thin call of its function in `defectfarm.api`."""

import signal
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from defectfarm import api
from defectfarm.cli.common import (
    OF_A_RUN,
    Columns,
    Encoding,
    Host,
    Image,
    Json,
    Sources,
    emit,
    emit_rows,
    pairs,
    wait_until_interrupted,
)
from defectfarm.cli.listing import COLUMNS, listing_commands
from defectfarm.errors import UserError
from defectfarm.workspace.outputs import output_path

app = typer.Typer(
    help="Classify semiconductor defect images from few labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for kind in COLUMNS:
    app.add_typer(listing_commands(kind), name=kind)

ByLot = Annotated[bool, Option("--split-by-lot", help="Keep each lot in one split.")]
Border = Annotated[
    list[str] | None,
    Option(
        metavar="[SIDE=]PIXELS",
        help="A margin that no model sees, such as a burnt-in header: one width for all sides, "
        "or as in --border top=40 --border bottom=120.",
    ),
]


@app.command()
def demo(as_json: Json = False) -> None:
    """Generate synthetic wafers, run experiments on them and serve a prediction."""
    from defectfarm.demo import demo

    emit(demo(), as_json)


@app.command()
def generate(name: str, folder: Path, as_json: Json = False) -> None:
    """Write a synthetic data set, such as demo-wafers, as images with a manifest."""
    emit(api.generate(name, folder), as_json)


@app.command()
def inspect(
    sources: Sources,
    column: Columns = None,
    image: Image = None,
    encoding: Encoding = None,
    border: Border = None,
    split_by_lot: ByLot = False,
    maps: Annotated[Path | None, Option(help="An HTML file for the lot report.")] = None,
    eps: Annotated[float | None, Option(help="The radius of the maps' clusters.")] = None,
    as_json: Json = False,
) -> None:
    """Say what a source holds and what is wrong with it."""
    result = api.inspect(
        *sources,
        columns=pairs(column),
        image=image,
        split_by_lot=split_by_lot,
        maps=maps,
        eps=eps,
        border=border,
        encoding=encoding,
    )
    emit(result, as_json)


@app.command("import")
def import_dataset(
    sources: Sources,
    name: Annotated[str, Option(help="What jobs will call the data set.")],
    add: Annotated[
        bool, Option("--add", help="Add to that data set, as its next version.")
    ] = False,
    relabel: Annotated[bool, Option("--relabel", help="Add, and replace stored labels.")] = False,
    skip_bad_rows: Annotated[bool, Option("--skip-bad-rows", help="Import the others.")] = False,
    column: Columns = None,
    image: Image = None,
    encoding: Encoding = None,
    border: Border = None,
    unit: Annotated[str | None, Option(help="Of x and y. Unset, dies, or mm for KLARF.")] = None,
    split_by_lot: ByLot = False,
    as_json: Json = False,
) -> None:
    """Copy images and labels into the workspace as a data set."""
    result = api.import_dataset(
        *sources,
        name=name,
        columns=pairs(column),
        image=image,
        unit=unit,
        split_by_lot=split_by_lot,
        skip_bad_rows=skip_bad_rows,
        add=add,
        relabel=relabel,
        border=border,
        encoding=encoding,
    )
    emit(result, as_json)


@app.command()
def run(
    arguments: Annotated[
        list[str] | None, Argument(metavar="JOB.yaml [key=value ...]", show_default=False)
    ] = None,
    resume: Annotated[
        str | None,
        Option(metavar="RUN", help="Go on with this run. The job file is then optional."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only check it and estimate its time.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run a job on Ray and write its report."""
    overrides = arguments or []
    job = overrides.pop(0) if overrides and not (resume and "=" in overrides[0]) else None
    result = api.run(job, *overrides, resume=resume, dry_run=dry_run)
    emit(result, as_json, [] if dry_run else OF_A_RUN)


@app.command()
def jobs(
    out: Annotated[Path | None, Option(help="A folder to copy them into, to edit.")] = None,
    as_json: Json = False,
) -> None:
    """List the shipped jobs, which `run` takes by name."""
    emit_rows(api.jobs(out), as_json, "jobs", ["job", "does"])


@app.command()
def report(
    run: str,
    out: Annotated[Path | None, Option(help="Where to copy it. '-' prints it.")] = None,
    as_json: Json = False,
) -> None:
    """Say where a run's report is, or copy it out of the workspace."""
    result = api.report(run)
    html = result.pop("html")
    if out == Path("-"):
        # A job's log carries ASCII safely, whatever the encodings on the way.
        print(html.encode("ascii", "xmlcharrefreplace").decode())
        return
    if out:
        try:
            output_path(out).write_text(html, encoding="utf-8")
        except OSError as error:
            raise UserError(f"Cannot write {out}: {error.strerror}.") from error
    emit(result | ({"report": str(out)} if out else {}), as_json)


@app.command()
def fetch(
    run: str,
    out: Annotated[Path, Option(help="An empty folder.")],
    parts: Annotated[
        list[str] | None,
        Argument(metavar="[PART ...]", help="These instead, such as logs or units/seed0."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Copy a run's tables, report and job out of the workspace."""
    emit(api.fetch(run, *parts or (), out=out), as_json)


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
    new_class: Annotated[
        list[str] | None, Option(help="One of that file's that looks like a slip. Repeat it.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Let that file replace later labels.")
    ] = False,
    encoding: Encoding = None,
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
        emit(api.take_batch(dataset, back, by, encoding, new_class or (), overwrite), as_json)
    elif finish:
        emit(api.finish_labelling(dataset, *settings), as_json, OF_A_RUN)
    else:
        with api.label(dataset, *settings, host=host, port=port) as address:
            wait_until_interrupted(f"Open {address} to label")


@app.command()
def console(host: Host = "127.0.0.1", port: int = 8001) -> None:
    """Serve one site for labelling, data sets, runs and models."""
    from defectfarm.farm.startup import exit_cleanly

    signal.signal(signal.SIGTERM, exit_cleanly)
    with api.console(host, port) as address:
        wait_until_interrupted(f"Open {address}")
