"""Fuzzes the KLARF parser. Anything but a clean reading or a `UserError` is a fault.

pip install atheris && python -m tests.data.fuzz_klarf FOLDER_OF_SAMPLES -max_total_time=120
"""

import sys
from contextlib import suppress

import atheris

with atheris.instrument_imports(include=["defectfarm"]):
    from defectfarm.data.ingest.klarf import parse
    from defectfarm.errors import UserError


def read_and_write(content):
    with suppress(UserError):
        klarf = parse(content, "fuzzed")
        rows = len(klarf.defects())
        klarf.pictures()
        klarf.wafer_facts()
        copy = klarf.with_classes(dict.fromkeys(range(rows), 42))
        assert parse(copy, "copy").defects().code.tolist() == [42] * rows


if __name__ == "__main__":
    atheris.Setup(sys.argv, read_and_write)
    atheris.Fuzz()
