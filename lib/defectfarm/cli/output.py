"""Prints a command's result for a person, or as one JSON object."""

import json
import sys
import threading
from collections.abc import Sequence
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

OF_A_RUN = ["run", "verdict", "report", "model", "review", "not_promoted"]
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
        else:
            print(f"{key}: {_text(value)}")


def emit_rows(result: dict[str, Any], as_json: bool, key: str, columns: Sequence[str]) -> None:
    if as_json or not result[key]:
        print(json.dumps(result) if as_json else f"There are no {key} yet.")
        return
    columns = [name for name in columns if any(row.get(name) is not None for row in result[key])]
    lines = [columns, *([_text(row.get(name)) for name in columns] for row in result[key])]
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
