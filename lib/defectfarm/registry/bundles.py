"""A bundle is one version of a promoted model. It never changes once its record is written."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from defectfarm.data.preprocessing import MAIN_VIEW, Preprocessing
from defectfarm.errors import StorageError, UserError
from defectfarm.evaluation.verdicts import MEASURE_NAMES, RANKING_NAMES
from defectfarm.registry import history
from defectfarm.registry.evidence import EVIDENCE, Evidence
from defectfarm.registry.review import Review
from defectfarm.workspace.records import Record
from defectfarm.workspace.storage import Location, checked_name, entries, find_entry, home

TRAINING_NAMES = "training.parquet"
_TOLD = ("accuracy", "macro_f1", "auroc")
_INDEX = "model.json"
_MIGRATED = "bundle-2.json"


class Teacher(BaseModel):
    """The second model of a cascade."""

    unit: str
    below: float
    """It answers where the student's own confidence is under this."""
    share: float
    """Of the validation images."""


class ModelCard(Record):
    """What it takes to rebuild and feed a trained model."""

    model: str
    settings: dict[str, Any] = {}
    """The model's own."""
    preprocessing: Preprocessing
    classes: list[str]
    scores: dict[str, dict[str, float]]
    """By split."""
    chosen_because: str = ""
    """What the learner `auto` went by."""
    cropped_because: str = ""
    """What `crop: auto` went by."""
    teacher: Teacher | None = None
    catch_all: str | None = None
    """The class that stands for every label not among `classes`, such as `defective`."""
    false_alarm_rate: float | None = None
    """The most good images that an anomaly detector flags, with 90% confidence."""

    @property
    def views(self) -> list[str]:
        """The images that it needs of each defect."""
        return [MAIN_VIEW, *self.preprocessing.further_views]

    def scores_text(self) -> str:
        names = MEASURE_NAMES | RANKING_NAMES
        told = [
            " and ".join(f"{found[key]:.1%} {names[key]}" for key in _TOLD if key in found)
            + f" on the {split} split"
            for split, found in self.scores.items()
            if found.keys() & _TOLD
        ]
        return ", and ".join(told) or "no held-out score"

    def class_of(self, label: str) -> str:
        return label if label in self.classes else self.catch_all or label


class Origin(BaseModel):
    run: str
    unit: str
    dataset: str
    dataset_version: str
    synthetic: bool
    code: dict[str, str]


class SizeAndSpeed(BaseModel):
    megabytes: float
    images_a_second: float
    """On one core of the machine that promoted it, without decoding."""
    int8: bool = False

    def sentence(self) -> str:
        return (
            f"It takes {self.megabytes:.3g} MB{' in int8' * self.int8}, and one core classifies "
            f"{self.images_a_second:,.0f} images a second."
        )


class BundleRecord(ModelCard):
    format: int = 2
    name: str
    version: str
    origin: Origin
    known_classes: list[str]
    """Those of `classes` that it had labels for."""
    calibrated: bool
    """False without held-out labels of two classes."""
    temperature: float
    review: Review
    unfamiliar_beyond: dict[str, float]
    """How far a crop may be from the training data, by each descriptor, before it is marked."""
    suspect_above: float | None = None
    """The novelty from which a defect counts towards an alarm of a new kind."""
    onnx_difference: float
    """The largest gap between ONNX's and torch's probabilities on the data set's own images."""
    serving: SizeAndSpeed | None = None
    """None for a version that 0.1.0 promoted."""
    klarf_image: str | None = None
    klarf_views: dict[str, str] = {}
    class_codes: dict[str, int] = {}
    """These three come from its data set."""
    checksums: dict[str, str] = {}

    @property
    def is_int8(self) -> bool:
        """Only a CPU runs such a model."""
        return bool(self.serving and self.serving.int8)


@dataclass(frozen=True)
class Bundle:
    folder: Location
    record: BundleRecord
    unsaved: dict[str, bytes] = field(default_factory=dict)
    """The files of a candidate, or of a migration that a read-only workspace cannot keep."""

    @staticmethod
    def model_folder(name: str) -> Location:
        return home() / "models" / checked_name(name, "model")

    @classmethod
    def names(cls) -> list[str]:
        return [entry.name for entry in entries(home() / "models", _INDEX)]

    @classmethod
    def standing_versions(cls, name: str) -> list[str]:
        """The current one is last."""
        return history.standing_versions(_find_model(name))

    @classmethod
    def stored_versions(cls, name: str) -> list[str]:
        return [entry.name for entry in entries(_find_model(name) / "versions", "bundle.json")]

    @classmethod
    def open(cls, name: str, version: str | None = None) -> "Bundle":
        versions = _find_model(name) / "versions"
        version = version or cls.standing_versions(name)[-1]
        return cls.load(find_entry(versions, version, "bundle.json", f"version of {name}"))

    @classmethod
    def named(cls, model: str) -> "Bundle":
        """`model` is NAME or NAME@VERSION."""
        name, at, version = model.partition("@")
        return cls.open(name, checked_name(version, "version") if at else None)

    @classmethod
    def load(cls, folder: Location) -> "Bundle":
        bundle = cls(folder, BundleRecord.load(folder / "bundle.json"))
        if bundle.record.format > 1:
            return bundle
        if (folder / _MIGRATED).exists():
            return cls(folder, BundleRecord.load(folder / _MIGRATED))
        return bundle._migrated()

    @classmethod
    def migrate_all(cls) -> None:
        """A bundle of format 1 needs its data set once more, so this comes before deleting one."""
        for name in cls.names():
            for version in cls.stored_versions(name):
                with suppress(UserError):  # a damaged bundle must not block that
                    cls.open(name, version)

    def _migrated(self) -> "Bundle":
        """From format 1. The new files go beside the old ones, which stay as they are."""
        from defectfarm.registry.migration import evidence_and_training_names  # it needs pandas

        record, origin = self.record.model_copy(deep=True), self.record.origin
        evidence, names = evidence_and_training_names(
            self.read("validation.json"),
            origin.dataset,
            origin.dataset_version,
            origin.unit,
            Location(self.folder.root),
        )
        if record.review.asked_precision is not None:
            record.review = Review.fit(evidence, record.review.policy)
        files = {EVIDENCE: evidence.model_dump_json().encode()}
        files |= {TRAINING_NAMES: names} if names else {}
        record.format = 2
        del record.checksums["validation.json"]
        record.checksums |= {name: _checksum(content) for name, content in files.items()}
        if names:  # otherwise it is tried again, as the data set may come back
            with suppress(StorageError):
                for name, content in files.items():
                    (self.folder / name).write_bytes(content)
                record.save(self.folder / _MIGRATED)
        return Bundle(self.folder, record, files)

    @classmethod
    def of(cls, record: BundleRecord, files: dict[str, bytes]) -> "Bundle":
        """It answers like any other, and is stored only by `publish`."""
        record.checksums = {name: _checksum(content) for name, content in files.items()}
        return cls(cls.model_folder(record.name) / "versions" / record.version, record, files)

    def publish(self, change: history.Change) -> "Bundle":
        """Stores it and makes it current."""
        try:
            for name, content in self.unsaved.items():
                (self.folder / name).write_bytes(content)
            self.record.save(self.folder / "bundle.json")
        except BaseException:
            self.folder.delete()
            raise
        change.record(model := self.folder.parent.parent, "promote", self.record.version)
        Record().save(model / _INDEX)
        return Bundle(self.folder, self.record)

    @property
    def is_of_a_run(self) -> bool:
        """It was prepared only to be scored."""
        return self.record.name == self.record.origin.run and bool(self.unsaved)

    def evidence(self) -> Evidence:
        return Evidence.model_validate_json(self.read(EVIDENCE))

    def read(self, file: str) -> bytes:
        content = self.unsaved.get(file) or (self.folder / file).read_bytes()
        if _checksum(content) != self.record.checksums.get(file):
            raise UserError(f"{self.folder / file} is damaged.")
        return content

    def describe(self) -> dict[str, Any]:
        record = self.record
        extra = {
            "views": record.views,
            "scored": f"It is {record.origin.unit} of its run, with {record.scores_text()}.",
            "summary": record.review.sentence(record.calibrated),
            "speed": record.serving.sentence() if record.serving else "",
            "versions": self.stored_versions(record.name),
        }
        return record.model_dump(mode="json", exclude={"checksums"}) | extra


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _find_model(name: str) -> Location:
    return find_entry(home() / "models", name, _INDEX, "model")
