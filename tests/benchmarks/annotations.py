"""The time and memory of `import` as annotations grow tenfold, in each format, on synthetic frames.

python -m tests.benchmarks.annotations
"""

import json

import numpy as np
import typer
from PIL import Image

from tests.benchmarks.harness import cold_workspace, measured, show

SIDE, BOXES_A_FRAME, CLASSES = 100, 10, ["pit", "scratch"]


def yolo(frames):
    yield "classes.txt", "\n".join(CLASSES)
    for name, boxes in frames.items():
        lines = (f"{kind} {(x + 2) / SIDE} {(y + 2) / SIDE} 0.04 0.04\n" for kind, x, y in boxes)
        yield f"{name}.txt", "".join(lines)


def voc(frames):
    for name, boxes in frames.items():
        objects = (
            f"<object><name>{CLASSES[kind]}</name><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
            f"<xmax>{x + 4}</xmax><ymax>{y + 4}</ymax></bndbox></object>"
            for kind, x, y in boxes
        )
        yield f"{name}.xml", f"<annotation>{''.join(objects)}</annotation>"


def coco(frames):
    export = {
        "images": [{"id": name, "file_name": f"{name}.png"} for name in frames],
        "categories": [{"id": kind, "name": label} for kind, label in enumerate(CLASSES)],
        "annotations": [
            {"image_id": name, "category_id": kind, "bbox": [x, y, 4, 4]}
            for name, boxes in frames.items()
            for kind, x, y in boxes
        ],
    }
    yield "coco.json", json.dumps(export)


def cvat(frames):
    def image(name, boxes):
        shapes = (
            f'<box label="{CLASSES[kind]}" xtl="{x}" ytl="{y}" xbr="{x + 4}" ybr="{y + 4}"/>'
            for kind, x, y in boxes
        )
        return f'<image name="{name}.png">{"".join(shapes)}</image>'

    yield "cvat.xml", f"<annotations>{''.join(map(image, frames, frames.values()))}</annotations>"


def label_studio(frames):
    def task(name, boxes):
        regions = [
            {"value": {"x": x, "y": y, "width": 4, "height": 4, "rectanglelabels": [CLASSES[kind]]}}
            for kind, x, y in boxes
        ]
        return {"data": {"image": f"{name}.png"}, "annotations": [{"result": regions}]}

    yield "tasks.json", json.dumps(list(map(task, frames, frames.values())))


def write_frames(folder, count):
    rng, frames = np.random.default_rng(0), {}
    (folder / "images").mkdir(parents=True)
    for name in range(count // BOXES_A_FRAME):
        pixels = rng.integers(256, size=(SIDE // 4, SIDE // 4), dtype=np.uint8)
        Image.fromarray(pixels.repeat(4, 0).repeat(4, 1)).save(folder / f"images/{name}.png")
        ys = rng.integers(90, size=BOXES_A_FRAME).tolist()
        frames[name] = [(n % 2, 9 * n, y) for n, y in enumerate(ys)]
    return frames


def main(small: int = 30_000):
    for count in (small, 10 * small):
        with cold_workspace() as place:
            frames = write_frames(source := place / "source", count)
            (source / "labels").mkdir()
            for export in (yolo, voc, coco, cvat, label_studio):
                files = {source / "labels" / name: text for name, text in export(frames)}
                for file, text in files.items():
                    file.write_text(text)
                cost, result = measured("import", source, "--name", export.__name__)
                show(layout=result["layout"], annotations=result["rows"], **cost)
                for file in files:
                    file.unlink()


if __name__ == "__main__":
    typer.run(main)
