"""Splits a multipart form that is already in memory, with no temporary files."""

from dataclasses import dataclass

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from defectfarm.errors import UserError
from defectfarm.serving.settings import check_count


@dataclass
class Part:
    name: str = ""
    filename: str | None = None
    content: bytes = b""


def read_form(content_type: str, body: bytes) -> list[Part]:
    parts: list[Part] = []
    ended: list[bool] = []

    def begin() -> None:
        parts.append(Part())
        check_count(len(parts) // 3)  # an image and its two coordinates

    def header(data: bytes, start: int, end: int) -> None:
        kind, options = parse_options_header(data[start:end])
        if kind.lower() == b"form-data":
            text = {key: value.decode(errors="replace") for key, value in options.items()}
            parts[-1].name, parts[-1].filename = text.get(b"name", ""), text.get(b"filename")

    def content(data: bytes, start: int, end: int) -> None:
        parts[-1].content += data[start:end]

    try:
        MultipartParser(
            parse_options_header(content_type)[1][b"boundary"],
            {
                "on_part_begin": begin,
                "on_header_value": header,
                "on_part_data": content,
                "on_end": lambda: ended.append(True),
            },
        ).write(body)
    except (FormParserError, KeyError, ValueError) as error:
        raise UserError(f"The form cannot be read: {error!r}") from error
    if not ended:
        raise UserError("The form is cut short.")
    return parts
