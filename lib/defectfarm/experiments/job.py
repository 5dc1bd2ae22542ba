"""What all jobs share. A kind lists its units of work, runs one, and summarises them all."""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self

import pandas as pd
from pydantic import AfterValidator, Field, PositiveInt, ValidationInfo, model_validator

from defectfarm.data.preprocessing import Preprocessing
from defectfarm.data.store.cropping import CropChoice, first_crop, longest_sides
from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.errors import UserError
from defectfarm.evaluation.verdicts import Baseline
from defectfarm.models.classifier import Classifier
from defectfarm.models.registry import is_default, listed_keys, model_class
from defectfarm.registry.trained import TrainedModel
from defectfarm.reports.page import Report
from defectfarm.settings import Names, Settings, unknown_key
from defectfarm.training.context import TrainContext
from defectfarm.workspace.runs import Run
from defectfarm.workspace.storage import checked_name

PromotedName = Annotated[str, AfterValidator(lambda name: checked_name(name, "model"))]
Side = Annotated[int, Field(ge=2, le=4096)]
WAIT_MINUTES = 60


@dataclass(frozen=True)
class Unit:
    seed: int
    arm: str = ""
    fold: int | None = None
    stage: int = 0
    """It starts once all units of earlier stages have finished, and may read their files."""

    @property
    def name(self) -> str:
        fold = "" if self.fold is None else f"-fold{self.fold}"
        return f"{self.arm}-seed{self.seed}{fold}".removeprefix("-")


@dataclass(frozen=True)
class Outcome:
    tables: dict[str, pd.DataFrame]
    model: TrainedModel | None = None
    validation_score: float | None = None
    validation: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)


class Job(Settings):
    """The keys of every job. Those that no field has are settings of the job's models."""

    data_parallel: ClassVar[bool] = False
    """Whether `workers` share each unit, or else each take units of their own."""
    free_on_resume: ClassVar[set[str]] = {
        "promote_as",
        "review_precision",
        "gpus_per_worker",
        "checkpoint_seconds",
        "wait_minutes",
    }
    """Settings that may change when a run goes on."""
    objective_names: ClassVar[tuple[str, ...]] = ()
    """The keys of `Outcome.validation`, which a sweep can search for."""
    trial_defaults: ClassVar[dict[str, Any]] = {}
    aliases: ClassVar[dict[str, str]] = {}
    """Other spellings of its keys."""
    fixed_model_keys: ClassVar[set[str]] = set()
    """Settings of its models that the job decides itself."""

    kind: str
    """`train`, `distil`, `simulate`, `synthesize`, `compare`, `cluster` or `sweep`."""
    dataset: str
    """The name that it was imported under."""
    crop: Side | Literal["auto", "frame"] = "auto"
    """Pixels cut around each defect, or `frame`. `auto` [chooses](models.md#the-crop)."""
    size: Side | Literal["auto"] = "auto"
    """What the crop is scaled to. `auto` is what the model is made for: 64, or up to 182."""
    views: Names | None = Field(None, min_length=1)
    """Which of a defect's images the model sees, such as `defect,reference`. Unset, all."""
    seeds: int = Field(1, ge=1, le=10_000)
    """How many times everything is repeated."""
    seed: int = Field(0, ge=0, lt=2**31)
    """The first seed."""
    promote_as: PromotedName | None = None
    """Promotes the best model on validation data under this name."""
    review_precision: float | None = Field(None, ge=0, le=1)
    """With `promote_as`, how often the answers that are not marked for review must be right.
    Unset, the model keeps its setting, and a new one gets 0.98."""
    workers: PositiveInt | None = None
    """Actors (unset, as many as fit), or data-parallel workers of one training (unset, 1)."""
    cpus_per_worker: PositiveInt = 1
    """Also its number of threads."""
    gpus_per_worker: float | None = Field(None, ge=0, le=1)
    """Unset, where there are GPUs: a quarter for an actor, and most of one to train on."""
    wait_minutes: float = Field(WAIT_MINUTES, gt=0)
    """The job fails once it has had no worker for this long."""
    checkpoint_seconds: float = Field(60, ge=0)
    """Time between checkpoints."""

    model_settings: dict[str, Any] = Field({}, exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _resolve_aliases(cls, values: Any) -> Any:
        given = {k: v for k, v in values.items() if v is not None or k not in cls.aliases}
        return {cls.aliases.get(key, key): value for key, value in given.items()}

    @classmethod
    def take_other_keys(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"model_settings": values}

    @model_validator(mode="after")
    def _check_model_settings(self, info: ValidationInfo) -> Self:
        """The context has further keys to suggest, such as those of the sweep around it."""
        configs = self._model_configs()
        known = [*(listed_keys() if configs else ()), *(k for c in configs for k in c.known_keys())]
        for key in (key for key in self.model_settings if key not in known):
            raise unknown_key(key, [*self.known_keys(), *known, *(info.context or ())])
        own = self.known_keys().keys() - listed_keys().keys()
        for config in configs:
            for key in config.known_keys().keys() & own:
                raise ValueError(
                    f"{config.__name__} cannot have the setting {key}, a job's own key"
                )
            config.picked_from(self.model_values())
        self.notes()
        return self

    def model_names(self) -> list[str]:
        """Of the models that it trains."""
        return []

    def _model_configs(self) -> list[type[Settings]]:
        return [model_class(name).Config for name in self.model_names()]

    def model_values(self) -> dict[str, Any]:
        """What its models pick their settings from."""
        given = self.flat() | self.model_settings
        return {key: value for key, value in given.items() if key not in self.fixed_model_keys}

    def taken_model_keys(self) -> set[str]:
        keys = {key for config in self._model_configs() for key in config.known_keys()}
        return keys - self.fixed_model_keys

    def ignored_keys(self) -> dict[str, Any]:
        """Those that were given and that none of its models has, with their values."""
        taken = self.taken_model_keys()
        return {key: value for key, value in self.model_settings.items() if key not in taken}

    def notes(self) -> list[str]:
        """A key at its default is not noted, since the jobs that 0.1.0 stored list every key."""
        return [
            f"{key} is ignored: no model of this job takes that setting."
            for key, value in self.ignored_keys().items()
            if not is_default(key.rpartition(".")[2], value)
        ]

    def resolved(self) -> dict[str, Any]:
        """Every key that takes effect. One whose default differs between its models stays unset."""
        settings = [
            config.picked_from(self.model_values()).flat() for config in self._model_configs()
        ]
        agreed = {
            key: value
            for one in settings
            for key, value in one.items()
            if key not in self.fixed_model_keys
            and all(o.get(key, value) == value for o in settings)
        }
        return self.flat() | agreed

    @property
    def seed_numbers(self) -> range:
        return range(self.seed, self.seed + self.seeds)

    def inputs(self) -> list[str]:
        """Other data sets that it reads."""
        return list(getattr(self, "synthetic", ()))

    def usual_objective(self) -> dict[str, Literal["max", "min"]]:
        return {getattr(self, "measure", ""): "max"}

    def check_one_method(self) -> None:
        """A sweep averages its job's units, which makes sense only for repeats of one method."""

    def side_by_side(self) -> int:
        """How many units an actor takes at once."""
        return 1

    def stand_in(self, unit: Unit) -> Unit:
        """A unit of about the same cost that needs no other unit's files, for a dry run."""
        return unit

    def preprocessing(self, dataset: Dataset, usual_size: int = 64) -> Preprocessing:
        size = usual_size if self.size == "auto" else self.size
        return dataset.preprocessing(self.crop, size, self.views)

    def with_crop(self, crop: int | str) -> Self:
        return self.model_copy(update={"crop": crop})

    def first_crop(self, dataset: Dataset, usual_size: int) -> CropChoice:
        """Before any label is looked at."""
        if self.crop != "auto":
            return CropChoice(self.crop, "")
        size = usual_size if self.size == "auto" else self.size
        return first_crop(dataset.table, dataset.record.border, size)

    def preprocessing_for(self, dataset: Dataset, model: type[Classifier]) -> Preprocessing:
        """A crop is not enlarged for a backbone's sake, since the backbone scales it itself."""
        side = crop = self.first_crop(dataset, model.usual_size).crop
        if not isinstance(side, int):
            side = int(longest_sides(dataset.table, dataset.record.border).median())
        size = min(model.usual_size, max(side, Classifier.usual_size))
        return Job.preprocessing(self.with_crop(crop), dataset, size)

    def check(self, dataset: Dataset) -> None:
        """Refuses what cannot work, before anything is started or written."""
        self.preprocessing(dataset)
        if dataset.record.lineage:
            raise UserError(
                f"{dataset.title} holds only generated defects. Set dataset="
                f"{dataset.record.lineage.dataset} and synthetic=[{dataset.record.name}]."
            )
        if not len(dataset.labelled("train")):
            raise UserError(f"{dataset.title} has no labelled images in its train split.")

    def baseline(self, dataset: Dataset, rows: Rows) -> Baseline:
        return Baseline.of(dataset.table.label.iloc[rows], dataset.record.classes)

    def units(self, dataset: Dataset) -> list[Unit]:
        return [Unit(seed) for seed in self.seed_numbers]

    def run_unit(self, unit: Unit, dataset: Dataset, context: TrainContext, run: Run) -> Outcome:
        raise NotImplementedError

    def summarise(self, run: Run, dataset: Dataset) -> Report:
        """Writes the run's tables from its units' and returns its report."""
        raise NotImplementedError

    def gather(self, run: Run, dataset: Dataset, table: str) -> pd.DataFrame:
        """A table from all units that have it, with each unit's arm and seed in front."""
        files = {
            unit: run.unit_folder(unit.name) / f"{table}.parquet" for unit in self.units(dataset)
        }
        tables = [
            ((u.arm, u.seed), file.read_table()) for u, file in files.items() if file.exists()
        ]
        if not tables:
            return pd.DataFrame()
        joined = pd.concat(
            [t for _, t in tables], keys=[key for key, _ in tables], names=["arm", "seed"]
        )
        return joined.reset_index(["arm", "seed"]).reset_index(drop=True)
