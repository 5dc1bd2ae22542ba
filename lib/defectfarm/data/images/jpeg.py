"""Tells a whole JPEG from one that is cut short, which its end marker does not."""

import re
import struct
from collections.abc import Iterator

from defectfarm.data.images.failures import damaged

START, END = b"\xff\xd8\xff", b"\xff\xd9"
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL, _PROGRESSIVE, _SCAN = (0xC0, 0xC1), (0xC2, 0xCA), 0xDA
_READ_AHEAD = b"\xff\x00" * 8
"""As many bytes as libjpeg may read past the last block. They hold no valid code."""
_MOST_SEGMENTS = 10_000


def with_strict_ending(content: bytes) -> bytes:
    """The same picture, in a form that the decoder refuses if any of it is missing.

    At an end marker, libjpeg fills what is missing with grey. Without one, it asks for more.
    """
    kind, components, finished = 0, 0, set[tuple[int, int]]()
    for marker, body, end in _segments(content):
        if marker in _FRAMES:
            kind, components = marker, body[5]
        elif marker == _SCAN:
            if kind in _SEQUENTIAL and body[0] == components:
                return _before_the_end(content, end) + _READ_AHEAD
            first, last, bits = body[-3:] if kind in _PROGRESSIVE else (0, 63, 0)
            if not bits & 15:  # else a later scan brings the lowest bits
                finished |= {(c, k) for c in body[1:-3:2][:4] for k in range(first, last + 1)}
    # A picture in several scans needs its end marker, so its scans are counted instead.
    if len(finished) < 64 * max(components, 1):
        raise damaged("the JPEG is cut short")
    return content + END


def pixel_count(content: bytes) -> int:
    frames = (body for marker, body, _ in _segments(content) if marker in _FRAMES)
    height, width = struct.unpack_from(">HH", next(frames, bytes(5)), 1)
    return int(width * height)


def _segments(content: bytes) -> Iterator[tuple[int, bytes, int]]:
    """Each marker up to the end marker, with what it holds and where that ends."""
    end = 2
    for _ in range(_MOST_SEGMENTS):
        if not (found := _MARKER.search(content, end)) or found[0] == END:
            return
        start = found.end()
        end = start + int.from_bytes(content[start : start + 2])
        if end > len(content):
            return
        yield found[0][1], content[start + 2 : end], end


def _before_the_end(content: bytes, scan: int) -> bytes:
    if (end := content.find(END, scan)) >= 0:
        return content[:end]
    # An interrupted copy can leave zeros in place of the rest, and they would decode as pixels.
    return content[: len(content.rstrip(b"\0")) + 4]
