"""Small pieces of the sentences that people read."""


def counted(count: float, noun: str) -> str:
    """As in "1 wafer" and "1,200 wafers"."""
    return f"{count:,.0f} {noun}{'s' * (round(count) != 1)}"
