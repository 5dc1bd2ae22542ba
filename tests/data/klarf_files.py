"""Writes KLARF files of each version from plain values."""

from dataclasses import dataclass, field

PITCH, CENTRE = (4000, 6000), (1000, 2000)


@dataclass
class Defect:
    code: int = 0
    die: tuple = (0, 0)
    within: tuple = (0, 0)
    """In µm."""
    images: list = field(default_factory=list)
    """Page numbers."""

    @property
    def millimetres(self):
        parts = zip(self.die, PITCH, self.within, CENTRE, strict=True)
        return [(die * pitch + within - centre) / 1000 for die, pitch, within, centre in parts]


def flat(wafers, lookup=None, lot="L1", stack="stack.tif", version="1 2", gap=" ", counts=(2, 2)):
    """`wafers` holds the defects by wafer id.

    `counts` says how often the image count is written, in rows without images and in rows with.
    """
    lines = [
        f"FileVersion {version};",
        "FileTimestamp 01-02-26 03:04:05;",
        'InspectionStationID "maker" "model" "tool";',
        "SampleType WAFER;",
        "ResultTimestamp 01-02-26 03:04:05;",
        f'LotID "{lot}";',
        "SampleSize 1 300;",
        'DeviceID "device";',
        'SetupID "recipe" 01-02-26 03:04:05;',
        'StepID "step";',
        "SampleOrientationMarkType NOTCH;",
        "OrientationMarkLocation DOWN;",
        "DiePitch {:.4e} {:.4e};".format(*PITCH),
        f"TiffFileName {stack};",
    ]
    if lookup:
        lines += [f"ClassLookup {len(lookup)}", *(f' {c} "{n}"' for c, n in lookup.items())]
        lines[-1] += ";"
    for slot, (wafer, defects) in enumerate(wafers.items(), 1):
        lines += [
            "DieOrigin 0 0;",
            f'WaferID "{wafer}";',
            f"Slot {slot};",
            "SampleCenterLocation {} {};".format(*CENTRE),
            "InspectionTest 1;",
            "AreaPerTest 1e10;",
            "DefectRecordSpec 14 DEFECTID XREL YREL XINDEX YINDEX XSIZE YSIZE DEFECTAREA DSIZE "
            "CLASSNUMBER TEST CLUSTERNUMBER IMAGECOUNT IMAGELIST;",
            "DefectList",
        ]
        for number, d in enumerate(defects, 1):
            cells = [number, *d.within, *d.die, 1.5, 1.5, 2.25, 2, d.code, 1, 0]
            cells += [len(d.images)] * counts[bool(d.images)]
            cells += [cell for page in d.images for cell in (page, 0)]
            lines.append(" " + gap.join(map(str, cells)))
        lines[-1] += ";"
        lines += [
            "SummarySpec 5 TESTNO NDEFECT DEFDENSITY NDIE NDEFDIE;",
            f"SummaryList\n 1 {len(defects)} 0.1 1 1;",
        ]
    return "\n".join([*lines, "EndOfFile;", ""])


def nested(wafers, lookup=None, lot="L1", stack="stack.tif", gap=" "):
    def images(defect):
        listed = ", ".join(f'"{stack}" "TIF" {n} "view {i}"' for i, n in enumerate(defect.images))
        return f"Images {len(defect.images)} {{ {listed} }}" if listed else "N"

    def table(name, columns, rows):
        data = "".join(f"  {gap.join(map(str, row))};\n" for row in rows)
        header = f"Columns {len(columns)} {{ {', '.join(columns)} }}"
        return f"List {name} {{ {header}\n Data {len(rows)} {{\n{data} }} }}\n"

    def field(name, micrometres):
        return "Field {} 2 {{{}, {}}}\n".format(name, *(1000 * value for value in micrometres))

    names = ["DEFECTID", "XINDEX", "YINDEX", "IMAGEINFO", "XREL", "YREL", "CLASSNUMBER"]
    columns = [f"{'ImageList' if 'IMAGE' in name else 'int32'} {name}" for name in names]
    text = f'Record FileRecord "1.8" {{\nRecord LotRecord "{lot}" {{\n'
    for wafer, defects in wafers.items():
        rows = [
            [number, *d.die, images(d), *(1000 * value for value in d.within), d.code]
            for number, d in enumerate(defects, 1)
        ]
        text += f'Record WaferRecord "{wafer}" {{\n{field("SampleCenterLocation", CENTRE)}'
        text += table("DefectList", columns, rows) + "}\n"
    classes = [[code, f'"{name}"'] for code, name in (lookup or {}).items()]
    text += table("ClassLookupList", ["int32 CLASSNUMBER", "string CLASSNAME"], classes)
    return text + field("DiePitch", PITCH) + "} }\nEndOfFile;\n"
