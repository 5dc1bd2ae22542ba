"""Prometheus metrics. Replicas leave theirs with the gateway, so any can answer for all."""

import secrets
from contextlib import suppress
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest

from defectfarm.errors import UserError
from defectfarm.serving import gateway

_GATEWAY_SECONDS = 10
_ALARM_HOURS = 1
_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self) -> None:
        self._replica, self._registry = secrets.token_hex(4), CollectorRegistry()
        shared: dict[str, Any] = {"namespace": "defectfarm", "registry": self._registry}
        self._seconds = Histogram(
            "request_seconds",
            "From a request's body to its answers",
            ["model"],
            buckets=_BUCKETS,
            **shared,
        )
        self._answers = Counter("predictions", "Answers", ["model", "label", "review"], **shared)
        self._refused = Counter("refused_images", "Images that got no label", ["model"], **shared)

    def count(self, model: str, answers: list[dict[str, Any]], seconds: float) -> None:
        self._seconds.labels(model).observe(seconds)
        for answer in answers:
            if answer["label"] is None:
                self._refused.labels(model).inc()
            else:
                self._answers.labels(model, answer["label"], str(answer["review"]).lower()).inc()

    def publish(self) -> None:
        families = [
            (family.name, family.documentation, family.type, [s[:3] for s in family.samples])
            for family in self._registry.collect()
        ]
        gateway.handle().keep_metrics.remote(self._replica, families).result(
            timeout_s=_GATEWAY_SECONDS
        )

    def of_all_replicas(self) -> bytes:
        self.publish()
        return generate_latest(self)

    def collect(self) -> list[Metric]:
        """Each replica keeps its own series, so that a restart reads as a reset and not a drop."""
        merged: dict[str, Metric] = {}
        replicas = gateway.handle().metrics.remote().result(timeout_s=_GATEWAY_SECONDS)
        for replica, families in replicas.items():
            for name, documentation, kind, samples in families:
                family = merged.setdefault(name, Metric(name, documentation, kind))
                for sample, labels, value in samples:
                    family.add_sample(sample, labels | {"replica": replica}, value)
        return list(merged.values())


def alarm_gauges(models: list[str]) -> bytes:
    """From the counts that all replicas and `watch` have stored."""
    from defectfarm.monitoring import alarms, windows  # SciPy is slow to import

    registry = CollectorRegistry()
    of_hour, of_lots = (
        Gauge(name, meaning, ["model", "kind"], namespace="defectfarm", registry=registry)
        for name, meaning in (
            ("alarm", "1 if the last hour's answers raise it"),
            ("lots_with_alarm", "The last hour's lots that raise it"),
        )
    )
    for model in models:
        with suppress(UserError):  # the other metrics are still worth having
            found = windows.judge(model, windows.counted(model, _ALARM_HOURS))
            raised = [{a["kind"] for a in one["alarms"]} for one in (found, *found["lots"])]
            for kind in alarms.KINDS:
                of_hour.labels(model, kind).set(kind in raised[0])
                of_lots.labels(model, kind).set(sum(kind in kinds for kinds in raised[1:]))
    return generate_latest(registry)
