"""Every command as a Python function. Each returns what the command prints with `--json`.

Imports are inside the functions, so that a command pays only for what it uses.
"""

from defectfarm.api.data import generate, import_dataset, inspect
from defectfarm.api.deploying import (
    deploy,
    export_log,
    monitor,
    predict,
    serve,
    stop_serving,
    watch,
)
from defectfarm.api.entries import EntryKind, datasets, delete, models, runs, show
from defectfarm.api.labelling import console, finish_labelling, label, send_batch, take_batch
from defectfarm.api.qualifying import evaluate, promote, retrain, review, rollback
from defectfarm.api.running import JobSource, fetch, jobs, report, run

__all__ = [
    "EntryKind",
    "JobSource",
    "console",
    "datasets",
    "delete",
    "deploy",
    "evaluate",
    "export_log",
    "fetch",
    "finish_labelling",
    "generate",
    "import_dataset",
    "inspect",
    "jobs",
    "label",
    "models",
    "monitor",
    "predict",
    "promote",
    "report",
    "retrain",
    "review",
    "rollback",
    "run",
    "runs",
    "send_batch",
    "serve",
    "show",
    "stop_serving",
    "take_batch",
    "watch",
]
