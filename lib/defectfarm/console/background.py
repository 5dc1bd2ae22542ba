"""Keeps a campaign's advice fresh from a Ray actor, so that the page never waits for training."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from queue import SimpleQueue
from typing import Any, Self

import ray

from defectfarm.console.campaign import Campaign
from defectfarm.console.query_selector import QuerySelector, Selection
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.evaluation.metrics import Labels
from defectfarm.experiments.simulate.job import SimulateJob
from defectfarm.farm.actors import RETRIES, fetch
from defectfarm.farm.autoscaler import has_autoscaler
from defectfarm.farm.resources import Allocation, allocate, present_nodes
from defectfarm.farm.startup import ray_session
from defectfarm.serving.placement import GPU_SHARE

_CHANGES_A_ROUND = 10
_IDLE_SECONDS = 4
_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_AFTER_A_FAILURE = 30


class _LowPrioritySelector:
    def __init__(self, dataset: Dataset, job: SimulateJob, allocation: Allocation) -> None:
        os.nice(10)  # the page and the browser come first
        # An error in an actor's constructor would reach the page as a dead actor, with no cause.
        self._selector = cache(lambda: QuerySelector(dataset, job, allocation.device()))

    def select(self, labels: Labels, classes: list[str], skipped: list[int]) -> Selection:
        return self._selector().select(labels, classes, skipped)


class Learners:
    """One for each campaign. Ray starts with the first, in a thread that lasts as long as it."""

    def __enter__(self) -> Self:
        self._wanted = SimpleQueue[Campaign | None]()
        self._has_tried, self._thread = (
            threading.Event(),
            threading.Thread(target=self._run, daemon=True),
        )
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._wanted.put(None)
        self._thread.join()

    def follow(self, campaign: Campaign) -> None:
        """In place of any earlier campaign of its data set."""
        self._wanted.put(campaign)

    def wait_for_ray(self) -> None:
        self._has_tried.wait()

    def _run(self) -> None:
        with ExitStack() as everything:
            running: dict[str, ExitStack] = {}
            for campaign in iter(self._wanted.get, None):
                assert campaign
                try:
                    everything.enter_context(ray_session(here_if_remote=True))
                    own = running.get(name := campaign.dataset.record.name)
                    own = running[name] = own or everything.enter_context(ExitStack())
                    own.close()
                    own.enter_context(_selecting(campaign))
                except UserError as error:  # labelling goes on without advice
                    campaign.activity = f"Learning cannot start: {error}"
                finally:
                    self._has_tried.set()


@contextmanager
def _selecting(campaign: Campaign) -> Iterator[None]:
    allocation = allocate(campaign.job, 1, present_nodes(), has_autoscaler())
    if allocation.gpus and campaign.job.gpus_per_worker is None:
        allocation = replace(allocation, gpus=GPU_SHARE)
    # It reserves no CPU, so that a night's sweep cannot keep it out.
    kind = ray.remote(_LowPrioritySelector).options(
        num_cpus=0, num_gpus=allocation.gpus, max_restarts=-1, max_task_retries=RETRIES
    )
    actor: Any = kind.remote(campaign.dataset, campaign.job, allocation)
    stop = threading.Event()
    thread = threading.Thread(target=_follow, args=(campaign, actor, stop), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        ray.kill(actor)


def _follow(campaign: Campaign, actor: Any, stop: threading.Event) -> None:
    log, task = campaign.log, None
    selected_at, seen, changed_at = -_CHANGES_A_ROUND, 0, 0.0
    while not stop.wait(_SECONDS_BETWEEN_LOOKS):
        try:
            selection: Selection | None = None
            if task and ray.wait([task], timeout=0)[0]:
                selection = fetch(task)
            with campaign.lock:
                if selection:
                    campaign.take(selection)
                    task, campaign.activity = None, ""
                if log.changes != seen:
                    seen, changed_at = log.changes, time.monotonic()
                is_idle = time.monotonic() - changed_at > _IDLE_SECONDS
                if not task and seen - selected_at >= (1 if is_idle else _CHANGES_A_ROUND):
                    task = actor.select.remote(log.codes(), list(log.classes), list(log.skipped))
                    selected_at, campaign.activity = seen, "Learning in the background."
        except Exception as error:  # labelling goes on without advice
            campaign.activity = f"Learning failed, and will be tried again: {error}"
            task, selected_at = None, -_CHANGES_A_ROUND
            stop.wait(_SECONDS_AFTER_A_FAILURE)
