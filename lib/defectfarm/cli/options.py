"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from defectfarm.errors import UserError

Sources = Annotated[list[Path], Argument(help="Manifests, KLARF files, folders or images.")]
Host = Annotated[str, Option(help="Any but loopback needs DEFECTFARM_API_KEY.")]
Columns = Annotated[
    list[str] | None,
    Option(metavar="OURS=THEIRS", help="A manifest's own header, as in label=Class. Repeat it."),
]
Image = Annotated[
    str | None,
    Option(
        metavar="N|LABEL",
        help="Which of a KLARF defect's images. Unset, the one trained on, or else the first.",
    ),
]


def pairs(options: list[str] | None, name_is_free_text: bool = False) -> dict[str, str]:
    """Reads options of the form NAME=VALUE."""
    parts = [
        (str.rpartition if name_is_free_text else str.partition)(o, "=") for o in options or ()
    ]
    for part in parts:
        if not all(part):
            raise UserError(f"{''.join(part)!r} is not of the form NAME=VALUE.")
    return {name: value for name, _, value in parts}
