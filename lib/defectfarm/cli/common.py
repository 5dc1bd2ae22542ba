"""What commands share: their arguments, and printing a result for a person or as JSON."""

import json
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from defectfarm.errors import UserError

Sources = Annotated[list[Path], Argument(help="Manifests, KLARF files, folders or images.")]
Host = Annotated[str, Option(help="Any but loopback needs DEFECTFARM_API_KEY.")]
Columns = Annotated[
    list[str] | None,
    Option(metavar="OURS=THEIRS", help="A manifest's own header, as in label=Class. Repeat it."),
]
Encoding = Annotated[
    str | None, Option(help="Of text files that are not UTF-8, as in cp1252 or shift_jis.")
]
Image = Annotated[
    list[str] | None,
    Option(
        metavar="[VIEW=]N|LABEL",
        help="Which of a KLARF defect's images. Repeat it for further views, as in --image 1 "
        "--image reference=2. Unset, those trained on, or else all that every defect has.",
    ),
]
Report = Annotated[Path | None, Option(help="An HTML file to write the report to.")]


def pairs(options: list[str] | None, name_is_free_text: bool = False) -> dict[str, str]:
    """Reads options of the form NAME=VALUE."""
    parts = [
        (str.rpartition if name_is_free_text else str.partition)(o, "=") for o in options or ()
    ]
    for part in parts:
        if not all(part):
            raise UserError(f"{''.join(part)!r} is not of the form NAME=VALUE.")
    return {name: value for name, _, value in parts}


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

OF_A_RUN = ["run", "verdict", "report", "model", "scored", "review", "not_promoted"]
_NAMES_SHOWN = 12


def emit(result: dict[str, Any], as_json: bool, keys: Sequence[str] = ()) -> None:
    """`keys` picks what a person is shown."""
    if as_json:
        print(json.dumps(result))
        return
    for key, value in result.items():
        if (keys and key not in keys) or value in (None, "", [], {}):
            continue
        if isinstance(value, list):
            print(f"{key}:", *(_text(item) for item in value), sep="\n  ")
        elif key == "passed_over":
            print(f"{key}:", *passed_over_lines(value), sep="\n  ")
        else:
            print(f"{key}: {_text(value)}")


def passed_over_lines(counts: dict[str, int]) -> list[str]:
    """Reasons are phrases, and none may be cut off, so each has its own line."""
    return [f"{printable(reason)}: {count:,}" for reason, count in counts.items()]


def emit_rows(result: dict[str, Any], as_json: bool, key: str, columns: Sequence[str]) -> None:
    if as_json or not result[key]:
        print(json.dumps(result) if as_json else f"There are no {key} yet.")
        return
    columns = [name for name in columns if any(row.get(name) is not None for row in result[key])]
    print_table([columns, *([row.get(name) for name in columns] for row in result[key])])


def print_table(rows: Sequence[Sequence[Any]]) -> None:
    lines = [[*map(_text, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())


def wait_until_interrupted(message: str) -> None:
    print(f"{message}. Ctrl-C stops it.", file=sys.stderr, flush=True)
    threading.Event().wait()


def _text(value: Any) -> str:
    if isinstance(value, dict):
        value = {key: item for key, item in value.items() if item is not None}
        shown = [
            f"{key} ({_text(item)})" if isinstance(item, dict) else f"{key} {_text(item)}"
            for key, item in list(value.items())[:_NAMES_SHOWN]
        ]
        return ", ".join(shown) + (f", ... ({len(value)} in all)" * (len(value) > len(shown)))
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
    return printable(text)


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return text if text.isprintable() else repr(text)
