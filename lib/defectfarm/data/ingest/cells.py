"""Cells that are not what they seem: error values, invisible characters and exported JSON."""

import re
import unicodedata

import pandas as pd

# In every language, most error values are #WORD! or #WORD? in capitals.
_USUAL_ERROR = re.compile(r"#[¡¿]?[^\W\d_][\w/. -]+[!?]")
_OTHER_ERROR = re.compile(
    r"#(N/[ABD]|N/A .+|NA|NV|I/T|Н/Д|Δ/Υ|YOK|HIÁNYZIK|NENÍ_K_DISPOZICI|NEDOSTUPNÝ"  # noqa: RUF001
    r"|GETTING_DATA|ERROR|FEHLER|(REF|VALUE|NAME|NUM|NULL|DIV/0)[!?])|#{3,}|(ERR|FEHLER): ?\d{3}",
    re.IGNORECASE,
)
_JSON = re.compile(r"""\[\s*\]$|(\[\s*)*\{\s*["']|\[\s*["']""")
_HALF_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}


def plain(text: str) -> str:
    """Any kind of space becomes a space, and what has no width goes."""
    kinds = map(unicodedata.category, text)
    shown = (" " if k == "Zs" else c for c, k in zip(text, kinds, strict=True) if k != "Cf")
    return unicodedata.normalize("NFC", "".join(shown).replace("\0", "").strip())


def plain_cells(cells: pd.Series, are_numbers: bool) -> pd.Series:
    """A name that differs from another only in its gaps or letters' widths becomes that one."""
    odd = cells[cells.str.contains("[^ -~]|  ")].unique().tolist()
    if not odd:
        return cells
    spellings = {text: plain(text) for text in odd}
    names = {*cells.unique().tolist(), *spellings.values()}
    for text, name in spellings.items():
        if (narrow := " ".join(name.translate(_HALF_WIDTH).split())) in names or are_numbers:
            spellings[text] = narrow
    return cells.map(spellings).fillna(cells).astype(str)


def look_alikes(cells: pd.Series) -> list[str]:
    """The first names that differ only in case or in a closing full stop, if any do."""
    names = cells[cells != ""].drop_duplicates()
    keys = names.str.lower().str.rstrip(".")
    return list(names[keys.isin(keys[keys.duplicated()].iloc[:1])])


def are_errors(cells: pd.Series) -> pd.Series:
    """Such as `#N/A` and `#REF!`, but not `#3` or `NA`."""
    suspects = cells[cells.str.contains("^(?:#|[EeFf][A-Za-z]+:)")]
    return cells.isin([*filter(_is_error, suspects.unique())])


def _is_error(text: str) -> bool:
    return bool((text.isupper() and _USUAL_ERROR.fullmatch(text)) or _OTHER_ERROR.fullmatch(text))


def are_json(cells: pd.Series) -> pd.Series:
    return cells.isin([*filter(_JSON.match, cells.unique().tolist())])
