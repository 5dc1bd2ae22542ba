"""`datasets`, `runs` and `models`: each lists, shows and deletes."""

from typing import Annotated

import typer

from defectfarm import api
from defectfarm.cli.common import Json, emit, emit_rows

Force = Annotated[bool, typer.Option("--force", help="Even with labels that are not stored.")]

COLUMNS: dict[api.EntryKind, list[str]] = {
    "datasets": ["name", "version", "rows", "synthetic", "classes"],
    "runs": ["run", "dataset", "status", "score", "measure", "split", "error"],
    "models": ["name", "version", "model", "classes"],
}


def listing_commands(kind: api.EntryKind) -> typer.Typer:
    commands = typer.Typer(help=f"List, show or delete {kind}.")

    @commands.callback(invoke_without_command=True)
    def by_default(context: typer.Context, as_json: Json = False) -> None:
        if context.invoked_subcommand is None:
            list_all(as_json)

    @commands.command("list")
    def list_all(as_json: Json = False) -> None:
        """One line for each."""
        emit_rows(getattr(api, kind)(), as_json, kind, COLUMNS[kind])

    @commands.command()
    def show(name: str, as_json: Json = False) -> None:
        """All that is recorded of one."""
        emit(api.show(kind, name), as_json)

    @commands.command()
    def delete(name: str, force: Force = False, as_json: Json = False) -> None:
        """Remove one from the workspace for good."""
        emit(api.delete(kind, name, force), as_json)

    return commands
