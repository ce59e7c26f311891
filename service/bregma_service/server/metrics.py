"""Prometheus metrics."""

from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from bregma_service.pool.scheduler import Pool
from bregma_service.schemas.operations import OPERATIONS
from bregma_service.server.body_reader import BodyReader
from bregma_service.server.openapi import ERROR_STATUSES

_DURATION_BUCKETS = (
    0.001,
    0.0025,
    0.005,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1,
    2.5,
    5,
    10,
    30,
    60,
    300,
)
_JOB_EVENTS = ("accepted", "succeeded", "failed", "deleted", "retried", "handed_back", "taken_over")
_SUCCESS_STATUSES = {
    **{("POST", operation.path): 200 for operation in OPERATIONS.values()},
    ("POST", "/jobs"): 202,
    ("GET", "/jobs/{id}"): 200,
    ("DELETE", "/jobs/{id}"): 200,
    ("GET", "/jobs/{id}/result"): 200,
}


class Metrics(Collector):
    def __init__(self, pool: Pool, body_reader: BodyReader) -> None:
        self._pool, self._body_reader = pool, body_reader
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        labels = ["method", "route", "status"]
        requests = Counter("bregma_requests", "Requests answered.", labels, registry=registry)
        durations = Histogram(
            "bregma_request_duration_seconds",
            "Time to answer.",
            labels[:2],
            buckets=_DURATION_BUCKETS,
            registry=registry,
        )
        self._requests, self._durations = cache(requests.labels), cache(durations.labels)
        self.jobs = Counter(
            "bregma_jobs", "What happened to jobs on this replica.", ["event"], registry=registry
        )
        # Prometheus computes no increase for a series whose first sample is already 1.
        for event in _JOB_EVENTS:
            self.jobs.labels(event)
        for (method, route), success_status in _SUCCESS_STATUSES.items():
            self._durations(method, route)
            for status in (success_status, *ERROR_STATUSES):
                self._requests(method, route, status)

    def record_request(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests(method, route, status).inc()
        self._durations(method, route).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        admission = self._pool.admission
        workers = GaugeMetricFamily("bregma_workers", "Warm workers.", labels=["state"])
        workers.add_metric(["idle"], len(self._pool.idle_workers))
        workers.add_metric(["busy"], len(admission.running))
        yield workers
        waiting = GaugeMetricFamily("bregma_waiting_tasks", "Tasks not started.", labels=["lane"])
        for lane, queue in admission.waiting.items():
            waiting.add_metric([lane.value], len(queue))
        yield waiting
        replacements = CounterMetricFamily(
            "bregma_worker_replacements", "Workers replaced.", labels=["reason"]
        )
        for reason, count in self._pool.replacements.items():
            replacements.add_metric([reason], count)
        yield replacements
        yield GaugeMetricFamily(
            "bregma_reserved_memory_bytes",
            "Estimated memory of the running tasks.",
            sum(admission.reserved.values()),
        )
        yield GaugeMetricFamily(
            "bregma_buffered_body_bytes",
            "Large bodies held.",
            self._body_reader.buffer_budget.total_bytes,
        )
