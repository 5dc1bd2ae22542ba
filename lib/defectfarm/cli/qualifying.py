"""The commands that judge a model, and that change which version answers and how."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from defectfarm import api
from defectfarm.cli.common import Json, Report, emit, print_table
from defectfarm.errors import UserError

app = typer.Typer()

Precision = Annotated[
    float | None, Option(help="How often answers that are not marked for review must be right.")
]
Killers = Annotated[
    list[str] | None, Option(metavar="CLASS", help="One that must not pass as another. Repeat it.")
]
NoKillers = Annotated[bool, Option("--no-killers", help="Drop the current version's killers.")]
EscapeRate = Annotated[
    float | None, Option(help="The most of a killer class's defects that may pass as another.")
]
UnfamiliarShare = Annotated[
    float | None, Option(help="The share of known defects that is marked, to catch new kinds.")
]
By = Annotated[str | None, Option(help="For the history. Unset, this user.")]
Reason = Annotated[str | None, Option(help="For the history.")]
_SHOWN = ["name", "version", "model", "known_classes", "scored", "speed", "summary", "comparison"]


@app.command()
def evaluate(
    model: Annotated[str, Argument(help="NAME, NAME@VERSION or a run's id.")],
    dataset: str,
    split: Annotated[str, Option(help="test, validation or all.")] = "test",
    against: Annotated[str | None, Option(help="A rival, named as the model is.")] = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Score a model on a data set, class by class."""
    _emit_evaluation(api.evaluate(model, dataset, split, against, report), as_json)


@app.command()
def retrain(
    model: str,
    overrides: Annotated[list[str] | None, Argument(metavar="[key=value ...]")] = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Store a model's new labels, train it again, and compare the two."""
    _emit_evaluation(api.retrain(model, *overrides or (), report=report), as_json)


def _emit_evaluation(result: dict[str, Any], as_json: bool) -> None:
    shown = ["model", "version", "dataset", "left_out", "verdict", "report", "to_promote"]
    emit(result, as_json, shown)
    if as_json:
        return
    from defectfarm.reports.evaluation import classes_table

    table, confusion = classes_table(result), result["confusion"]
    print()
    print_table([table.header, *table.rows])
    print()
    rows = [[name, *row.values()] for name, row in confusion.items()]
    print_table([["True, answered:", *confusion], *rows])


@app.command()
def promote(
    run: str,
    model: Annotated[str, Option("--as", help="The name to serve it under.")],
    unit: Annotated[str | None, Option(help="This unit, not the best on validation data.")] = None,
    precision: Precision = None,
    killer: Killers = None,
    no_killers: NoKillers = False,
    escape_rate: EscapeRate = None,
    unfamiliar_share: UnfamiliarShare = None,
    force: Annotated[bool, Option("--force", help="Even if it is worse or lacks a class.")] = False,
    by: By = None,
    reason: Reason = None,
    as_json: Json = False,
) -> None:
    """Make a run's model the current version of a served model."""
    result = api.promote(
        run,
        model,
        unit,
        precision,
        force,
        killers=_killers(killer, no_killers),
        escape_rate=escape_rate,
        unfamiliar_share=unfamiliar_share,
        by=by,
        reason=reason,
    )
    emit(result, as_json, _SHOWN)


@app.command()
def rollback(model: str, by: By = None, reason: Reason = None, as_json: Json = False) -> None:
    """Go back to a model's previous version."""
    emit(api.rollback(model, by, reason), as_json, _SHOWN)


@app.command()
def review(
    model: str,
    precision: Precision = None,
    below: Annotated[float | None, Option(help="The confidence itself.")] = None,
    killer: Killers = None,
    no_killers: NoKillers = False,
    escape_rate: EscapeRate = None,
    unfamiliar_share: UnfamiliarShare = None,
    by: By = None,
    reason: Reason = None,
    as_json: Json = False,
) -> None:
    """Change which of a model's answers are marked for review."""
    result = api.review(
        model,
        precision,
        below,
        killers=_killers(killer, no_killers),
        escape_rate=escape_rate,
        unfamiliar_share=unfamiliar_share,
        by=by,
        reason=reason,
    )
    emit(result, as_json, _SHOWN)


def _killers(named: list[str] | None, wants_none: bool) -> list[str] | None:
    if named and wants_none:
        raise UserError("Give either --killer or --no-killers.")
    return [] if wants_none else named
