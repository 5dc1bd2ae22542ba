"""What a caller says of where a defect is from. It is echoed, counted and logged."""

from collections.abc import Iterable

from defectfarm.errors import UserError

FIELDS = ("lot", "wafer", "step", "tool", "id")
_LONGEST = 200

type Trace = dict[str, str]


def traces(given: Iterable[tuple[str, str]], defects: int) -> list[Trace]:
    """One for each defect. A field is given once for all, or once for each."""
    values: dict[str, list[str]] = {}
    for name, text in given:
        if len(text) > _LONGEST or not text.isprintable():
            raise UserError(f"{name} must be one line of at most {_LONGEST} characters.")
        values.setdefault(name, []).append(text.strip())
    for name, texts in values.items():
        if len(texts) not in (1, defects):
            raise UserError(f"{name} is given {len(texts)} times for {defects} defects.")
    return [
        {name: text for name, texts in values.items() if (text := texts[number % len(texts)])}
        for number in range(defects)
    ]


def as_one_line(text: str) -> str:
    """The protocol of `/v2` allows any id, so the log keeps what it can."""
    return "".join(filter(str.isprintable, text[:_LONGEST]))
