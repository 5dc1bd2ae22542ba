"""Real KLARF files: counts, unchanged copies, speed, and a stack of real images end to end.

python -m tests.benchmarks.klarf DATA
"""

import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
import typer
from klarf_reader.klarf import Klarf

from defectfarm.data.frames import read_frame
from defectfarm.data.ingest.klarf import is_klarf, read_klarf
from defectfarm.data.preprocessing import Preprocessing
from tests.benchmarks.harness import cold_workspace, defectfarm, show, timed
from tests.data.klarf_files import Defect, flat


def counts(folder):
    for path in filter(is_klarf, sorted(folder.iterdir())):
        klarf = read_klarf(path)
        table = klarf.defects()
        show(
            file=path.name,
            defects=list(defectfarm("inspect", path)["wafers"].values()),
            largest_radius_mm=np.hypot(table.x, table.y).max(),
            same_bytes=klarf.with_classes(dict(enumerate(table.code))) == path.read_bytes(),
        )


def speed(path):
    def best(read, file, repeats):
        return min(timed(read, file)[0] for _ in range(repeats))

    readers = {"ours": lambda file: read_klarf(file).defects(), "peer": Klarf.load_from_file}
    before, rows, after = re.split(r"(?<=DefectList)([^;]*)", path.read_text())
    with tempfile.TemporaryDirectory() as folder:
        (large := Path(folder, "large")).write_text(before + rows * 100 + after)
        for size, file, repeats in ((1, path, 20), (100, large, 2)):
            seconds = {name: best(read, file, repeats) for name, read in readers.items()}
            show(size=size, **seconds, ratio=seconds["peer"] / seconds["ours"])


def round_trip(manifest):
    """DeepPCB's crops as one stack, with each board as a wafer."""
    table, cut = (
        pd.read_csv(manifest, dtype={"wafer": str}),
        Preprocessing(crop=64, size=64, channels=1),
    )
    lookup = dict(enumerate(sorted(set(table.label)), 11))
    table["code"] = table.label.map({name: code for code, name in lookup.items()})
    with cold_workspace() as folder:
        with tifffile.TiffWriter(folder / "stack.tif") as stack:
            for image, rows in table.groupby("image", sort=False):
                frame = read_frame(str(manifest.parent / image)).frame
                for row in rows.itertuples():
                    crop = cut.apply(frame, (row.pixel_x, row.pixel_y))[..., 0]
                    stack.write(crop, compression="lzw", metadata=None)
        is_new = table.split == "test"
        for name, rows in {"known": table[~is_new], "new": table[is_new].assign(code=0)}.items():
            wafers = {
                wafer: [
                    Defect(d.code, within=(d.x, d.y), images=[d.Index + 1]) for d in on.itertuples()
                ]
                for wafer, on in rows.groupby("wafer", sort=False)
            }
            (folder / name).write_text(flat(wafers, lookup))
        importing, found = timed(defectfarm, "import", folder / "known", "--name", "lot")
        defectfarm("run", "jobs/train.yaml", "dataset=lot", "model=compact", "promote_as=lot")
        predicting, _ = timed(defectfarm, "predict", "lot", folder / "new", "--out", folder / "out")
        wafers = Klarf.load_from_file(folder / "out").wafers
    read = np.array([defect.class_number for wafer in wafers for defect in wafer.defects])
    show(
        imported=found["rows"],
        import_seconds=importing,
        predicted=len(read),
        predict_seconds=predicting,
        left_for_review=(read == 0).mean(),
        right=(read == table.code[is_new])[read > 0].mean(),
    )


def main(data: Path):
    speed(data / "klarf/LAA_FAA_LAA-01.000")
    counts(data.resolve() / "klarf")
    round_trip(data.resolve() / "deeppcb/manifest.csv")


if __name__ == "__main__":
    typer.run(main)
