"""Predicted classes go back into a copy of their KLARF file, as the fab's own codes."""

from collections.abc import Mapping, Sequence

from defectfarm.data.ingest.klarf.records import Klarf
from defectfarm.errors import UserError


def class_codes(
    klarf: Klarf, classes: Sequence[str], learnt: Mapping[str, int], given: Mapping[str, int]
) -> dict[str, int]:
    """The user's code, else the file's own, else the one in the files that were trained on."""
    if unknown := given.keys() - set(classes):
        raise UserError(f"The model has no class {min(unknown)!r}. It has {', '.join(classes)}.")
    named = {label.casefold(): code for code, label in klarf.labels.items() if label}
    codes = {}
    for label in classes:
        number = int(label) if label.isascii() and label.isdecimal() else None
        # A code that this file gives to another class would say something else.
        free = learnt.get(label) if learnt.get(label) not in klarf.labels else None
        options = (given.get(label), named.get(label.casefold()), number, free)
        if (code := next((code for code in options if code is not None), None)) is None:
            unread = [name for name in klarf.lookup.values() if name in klarf.tokens.undecoded]
            raise UserError(
                f"{klarf.tokens.name} has no code for the class {label!r}. "
                f"Give one as --code '{label}=NUMBER'."
                + (f" Its class {klarf.tokens.not_decoded(unread[0])}." if unread else "")
            )
        codes[label] = code
    return codes
