"""A bundle is one version of a promoted model. It never changes once its record is written."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from defectfarm.data.preprocessing import Preprocessing
from defectfarm.workspace.records import Record
from defectfarm.workspace.storage import Location, checked_name, entries, find_entry, home


class ModelCard(Record):
    """What it takes to rebuild and feed a trained model."""

    model: str
    preprocessing: Preprocessing
    classes: list[str]
    scores: dict[str, dict[str, float]]
    """By split."""
    catch_all: str | None = None
    """The class that stands for every label not among `classes`, such as `defective`."""
    false_alarm_rate: float | None = None
    """What a recogniser's threshold was set for."""

    def class_of(self, label: str) -> str:
        return label if label in self.classes else self.catch_all or label


class Origin(BaseModel):
    run: str
    unit: str
    dataset: str
    dataset_version: str
    synthetic: bool
    code: dict[str, str]


class BundleRecord(ModelCard):
    name: str
    version: str
    origin: Origin
    calibrated: bool
    """False without validation labels of two classes. Every answer is then marked for review."""
    temperature: float
    review_precision: float
    review_below: float | None
    """Answers with less confidence are marked for review. None marks them all."""
    onnx_difference: float
    """The largest gap between ONNX's and torch's probabilities on the data set's own images."""


class _Current(Record):
    version: str


@dataclass(frozen=True)
class Bundle:
    folder: Location
    record: BundleRecord

    @staticmethod
    def model_folder(name: str) -> Location:
        return home() / "models" / checked_name(name, "model")

    @classmethod
    def current_version(cls, name: str) -> str:
        return _Current.load(_find_model(name) / "current.json").version

    @classmethod
    def open(cls, name: str, version: str | None = None) -> "Bundle":
        versions = _find_model(name) / "versions"
        version = version or cls.current_version(name)
        folder = find_entry(versions, version, "bundle.json", f"version of {name}")
        return cls(folder, BundleRecord.load(folder / "bundle.json"))

    @classmethod
    def names(cls) -> list[str]:
        return [entry.name for entry in entries(home() / "models", "current.json")]

    @classmethod
    def store(cls, record: BundleRecord, files: dict[str, bytes]) -> "Bundle":
        folder = cls.model_folder(record.name) / "versions" / record.version
        try:
            for name, content in files.items():
                (folder / name).write_bytes(content)
            record.save(folder / "bundle.json")
        except BaseException:
            folder.delete()
            raise
        return cls(folder, record)

    def make_current(self) -> None:
        current = _Current(version=self.record.version)
        current.save(self.model_folder(self.record.name) / "current.json")

    def describe(self) -> dict[str, Any]:
        versions = entries(self.model_folder(self.record.name) / "versions", "bundle.json")
        return self.record.model_dump(mode="json") | {"versions": [v.name for v in versions]}


def _find_model(name: str) -> Location:
    return find_entry(home() / "models", name, "current.json", "model")
