"""Labelling on a page or in batches, and the console."""

import getpass
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from defectfarm import results
from defectfarm.workspace.outputs import output_path


def label(
    dataset: str, *overrides: str, host: str = "127.0.0.1", port: int = 8001
) -> AbstractContextManager[str]:
    """`with label(NAME) as address:` serves the console, opened on that data set's labelling.

    Overrides are as for `simulate`.
    """
    from defectfarm.console import app
    from defectfarm.console.campaign import Campaign

    return app.console(host, port, Campaign.open(dataset, overrides))


def console(host: str = "127.0.0.1", port: int = 8001) -> AbstractContextManager[str]:
    """`with console() as address:` serves the site for labels, data sets, runs and models."""
    from defectfarm.console import app

    return app.console(host, port)


def send_batch(
    dataset: str, folder: Path | str, *overrides: str, count: int = 100
) -> results.SentBatch:
    """Writes the next images to label, with a CSV file to fill in."""
    from defectfarm.console.batches import send_out
    from defectfarm.console.campaign import Campaign

    out = output_path(folder)
    return results.SentBatch(send_out(Campaign.open(dataset, overrides), out, count))


def take_batch(
    dataset: str,
    file: Path | str,
    by: str | None = None,
    encoding: str | None = None,
    new_classes: Sequence[str] = (),
    overwrite: bool = False,
) -> results.TakenBatch:
    """Records the labels of a batch that has been filled in.

    Labels that were given on the page since it went out stay, unless `overwrite` is given.
    `new_classes` are taken although they look like slips.
    """
    from defectfarm.console.batches import take_back
    from defectfarm.console.event_log import EventLog
    from defectfarm.data.store.datasets import Dataset

    log, who = EventLog(Dataset.open(dataset)), by or getpass.getuser()
    return results.TakenBatch(take_back(log, Path(file), who, encoding, new_classes, overwrite))


def finish_labelling(dataset: str, *overrides: str) -> results.FinishedLabelling:
    """Stores the labels as the data set's next version, and trains a model to promote."""
    from defectfarm.console.campaign import Campaign
    from defectfarm.console.finishing import finish

    return results.FinishedLabelling(finish(Campaign.open(dataset, overrides)))
