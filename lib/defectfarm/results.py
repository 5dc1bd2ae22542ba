"""What the functions of `defectfarm.api` return: dicts whose keys are also typed attributes."""

from typing import TYPE_CHECKING, Any, get_type_hints


class Fields(dict[str, Any]):
    """`result.run` is `result["run"]`. An attribute that may be None has no key when it is."""

    if not TYPE_CHECKING:  # so that a type checker still finds a misspelt name

        def __getattr__(self, name: str) -> Any:
            if name in self or name in get_type_hints(type(self)):
                return self.get(name)
            raise AttributeError(f"{type(self).__name__} has no {name!r}", name=name, obj=self)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


class SourceSummary(Fields):
    rows: int
    classes: dict[str, int]
    unlabelled: int
    wafers: dict[str, int]
    splits: dict[str, int]
    views: list[str]
    layout: str
    passed_over: dict[str, int]
    """How many files are not used, by reason."""
    problems: list[str]
    notes: list[str]


class InspectResult(SourceSummary):
    usable: int
    inspections: list[dict[str, Any]]
    """What KLARF files say of each wafer and of how it was inspected."""
    maps: str | None


class ImportResult(SourceSummary):
    dataset: str
    version: str
    added: int
    relabelled: int


class SentBatch(Fields):
    batch: str
    images: int
    classes: list[str]


class TakenBatch(Fields):
    labelled: int
    blank: int
    new_classes: list[str]
    kept: list[str] | None
    """Rows that a later label outranks."""


class Generated(Fields):
    manifest: str
    synthetic: bool


class RunResult(Fields):
    run: str
    path: str
    report: str
    verdict: list[str]
    metrics: dict[str, Any]
    notes: list[str]
    model: dict[str, str] | None
    """The name and version that `promote_as` gave."""
    scored: str | None
    """Which unit that is, and its scores."""
    review: str | None
    speed: str | None
    not_promoted: str | None


class FinishedLabelling(RunResult):
    version: str
    """Of the data set."""


class DryRun(Fields):
    dataset: str
    units: int | None
    trials: int | None
    workers: str
    waits_for_autoscaler: bool
    estimated_seconds: int
    estimate: str


class ReportResult(Fields):
    report: str
    status: str
    html: str


class Fetched(Fields):
    out: str
    files: list[str]


class ModelVersion(Fields):
    name: str
    version: str
    versions: list[str]
    model: str
    classes: list[str]
    known_classes: list[str]
    views: list[str]
    preprocessing: dict[str, Any]
    scores: dict[str, dict[str, float]]
    review: dict[str, Any]
    origin: dict[str, Any]
    scored: str
    summary: str
    serving: dict[str, Any] | None
    """`megabytes`, `images_a_second` on one core, and `int8`."""
    speed: str
    comparison: str | None
    """From `promote`, with the version that was current."""
    history: list[dict[str, Any]] | None
    """From `show`: who changed the current version, when and why."""


class LogExport(Fields):
    predictions: int
    images: int
    manifest: str
    other_manifests: list[str] | None
    """For images that were answered by versions with other views."""


class Answer(Fields):
    """One defect's prediction. With an `error`, it has no label."""

    image: str
    page: int | None
    pixel_x: int | None
    pixel_y: int | None
    label: str | None
    confidence: float | None
    review: bool
    reason: str | None
    """Why it is marked for review."""
    unfamiliar: bool | None
    novelty: float | None
    probabilities: dict[str, float] | None
    defect_x: int | None
    defect_y: int | None
    heatmap: list[list[float]] | None
    error: str | None


class Predictions(Fields):
    model: str
    version: str
    rows: int
    classes: dict[str, int]
    review: int
    alarms: list[dict[str, str]]
    """Each has its `kind` and `message`, and its `lot`, `step` and `tool` where they are known."""
    groups: list[dict[str, Any]]
    """Unfamiliar defects that are alike."""
    problems: list[str]
    notes: list[str]
    passed_over: dict[str, int]
    predictions: list[Answer]
    """Left out with `listed=False`."""
    out: str | None
    report: str | None


class WatchedLot(Fields):
    file: str
    status: str
    """`classified` or `set aside`."""
    cause: str | None
    out: str | None
    version: str | None
    rows: int | None
    classes: dict[str, int] | None
    review: int | None
    alarms: list[dict[str, str]] | None


class Monitored(Fields):
    model: str
    version: str
    hours: float
    images: int
    review: int
    classes: dict[str, int]
    alarms: list[dict[str, str]]
    """Of the window as a whole."""
    lots: list[dict[str, Any]]
    audit: dict[str, Any]
    notes: list[str]


class Evaluation(Fields):
    model: str
    version: str | None
    """None for a run."""
    dataset: str
    split: str
    images: int
    left_out: int
    metrics: dict[str, float]
    classes: dict[str, dict[str, Any]]
    confusion: dict[str, dict[str, int]]
    """By true class, and then by answer."""
    automatic: dict[str, Any]
    review_share: float
    baseline: dict[str, Any]
    against: dict[str, Any] | None
    """The rival's figures, and this model's `lead` over it."""
    verdict: list[str]
    report: str | None


class Retrained(Evaluation):
    run: str
    to_promote: str
    """The command."""


class Deployed(Fields):
    address: str


class Stopped(Fields):
    stopped: bool


class Deleted(Fields):
    deleted: str


class Jobs(Fields):
    jobs: list[dict[str, str]]


class Datasets(Fields):
    datasets: list[dict[str, Any]]


class Runs(Fields):
    runs: list[dict[str, Any]]


class Models(Fields):
    models: list[ModelVersion]
