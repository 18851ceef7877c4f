"""Prometheus metrics. Labels come from our own tables, never from a caller's text."""

import functools
import math
from collections import Counter as Tally
from collections.abc import Iterator, Mapping
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fanin_kernels.toolchain import cache
from fanin_service.api.server.admission import Admission
from fanin_service.api.server.health import Health
from fanin_service.api.server.traffic import Key, Traffic
from fanin_service.engine import Engine
from fanin_service.serving.keeper import KEPT
from fanin_service.store.residency.entry import Entry

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60)
MOST_PROGRAMS = 100  # versions with series of their own
_PHASES = {
    "queue": ("fanin_queue_wait_seconds", "A request's wait for memory and for the device"),
    "kernel": ("fanin_kernel_seconds", "A request's time on the device"),
    "compile": ("fanin_compile_seconds", "Planning a new program, and compiling its kernels"),
    "evict": ("fanin_evict_seconds", "Moving other graphs off the device for a request"),
    "load": ("fanin_load_seconds", "Bringing a request's graphs back to the device"),
    "disk": ("fanin_disk_write_seconds", "Making a write durable"),
}


class Metrics(Collector):
    def __init__(self, engine: Engine, admission: Admission, health: Health) -> None:
        self._engine, self._admission, self._health = engine, admission, health
        self.traffic = Traffic()
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.disable_created_metrics()
        prometheus.ProcessCollector(registry=registry)
        registry.register(self)
        labels = ["transport", "method", "route"]
        requests = prometheus.Counter("fanin_requests", "Requests answered", [*labels, "status"], registry=registry)
        histogram = functools.partial(prometheus.Histogram, buckets=_SECONDS, registry=registry)
        seconds = histogram("fanin_request_seconds", "From a request's first byte to its reply's last", labels)
        self._series = functools.cache(lambda *key: (requests.labels(*key), seconds.labels(*key[:-1])))
        self._phases: dict[str, Any] = {phase: histogram(*about) for phase, about in _PHASES.items()}
        names = ["graph", "program", "version"]
        self._runs = histogram("fanin_program_seconds", "Requests that ran a version of a deployed program", names)
        self._failures = prometheus.Counter("fanin_program_failures", "Those that failed", names, registry=registry)
        self._programs: dict[tuple[str, str, int], Any] = {}  # least recently run first

    def record_run(self, program: tuple[str, str, int], status: int, seconds: float) -> None:
        series = self._programs.pop(program, None) or (self._runs.labels(*program), self._failures.labels(*program))
        self._programs[program] = series
        series[0].observe(seconds)
        if status >= 400:
            series[1].inc()
        if len(self._programs) > MOST_PROGRAMS:
            del self._programs[oldest := next(iter(self._programs))]
            self._runs.remove(*oldest)
            self._failures.remove(*oldest)

    def record(self, key: Key, total: float, phases: Mapping[str, float]) -> None:
        self.traffic.record(key, total)
        count, seconds = self._series(*key)
        count.inc()
        seconds.observe(total)
        for phase, spent in phases.items():
            if phase in self._phases:
                self._phases[phase].observe(spent)

    def text(self) -> bytes:
        return prometheus.generate_latest(self._registry)

    def queue(self) -> dict[str, int]:
        ledger, scheduler = self._engine.catalog.ledger, self._engine.scheduler
        assert ledger is not None and scheduler is not None
        waiting = ledger.waiting + scheduler.waiting + self._engine.programs.batcher.waiting
        return {"in_flight": self._admission.requests, "waiting": waiting}

    def collect(self) -> Iterator[Metric]:
        catalog, batcher, queue = self._engine.catalog, self._engine.programs.batcher, self.queue()
        ledger = catalog.ledger
        assert ledger is not None
        gauges = {
            "fanin_ready": ("1 while /readyz passes", self._health.state == "ready"),
            "fanin_device_bytes": ("Graphs, fields, derived data and workspace on the device", ledger.held),
            "fanin_memory_limit_bytes": ("The limit on those", ledger.limit),
            "fanin_queue_bytes": ("Bodies and replies of the requests in flight", self._admission.held),
            "fanin_queue_limit_bytes": ("Past this, large requests get 429", self._admission.limit),
            "fanin_requests_in_flight": ("Requests admitted and not yet answered", queue["in_flight"]),
            "fanin_requests_waiting": ("Those that wait for memory or the device", queue["waiting"]),
            "fanin_damaged_graphs": ("Stored graphs that cannot be read", len(catalog.damage())),
        }
        for name, (about, value) in gauges.items():
            yield GaugeMetricFamily(name, about, value)
        yield CounterMetricFamily("fanin_evictions", "Graphs moved off the device", ledger.evictions)
        yield CounterMetricFamily("fanin_compilations", "Kernels compiled, not found in the cache", cache.builds)
        yield CounterMetricFamily("fanin_program_batches", "Runs of deployed programs for a few nodes", batcher.batches)
        yield CounterMetricFamily("fanin_program_batched_requests", "The requests that they answered", batcher.requests)
        kept, totals = (
            CounterMetricFamily("fanin_kept_rows", "Rows of kept layers", labels=["outcome"]),
            self._engine.programs.keeper.totals(),
        )
        for outcome in ("reused", "computed"):
            kept.add_metric([outcome], totals[outcome])
        yield kept
        yield GaugeMetricFamily(
            "fanin_kept_bytes", "The memory of kept layers", catalog.derived.by_kind().get(KEPT.name, 0)
        )
        yield from self._of_workers()
        yield from self._of_replicas()
        places = Tally(map(_place, catalog.all()))
        graphs = GaugeMetricFamily("fanin_graphs", "Graphs, by where their data is", labels=["place"])
        for place in ("device", "host", "disk", "workers"):
            graphs.add_metric([place], places[place])
        yield graphs

    def _of_replicas(self) -> Iterator[Metric]:
        follower, replicas = self._engine.follower, self._engine.source.describe()
        lag = 0 if follower is None else math.inf if (lag := follower.lag) is None else lag
        yield GaugeMetricFamily("fanin_replica_lag_seconds", "On a replica, how long it may have lacked a change", lag)
        yield CounterMetricFamily(
            "fanin_replica_copies", "Graphs that it copied whole", follower.copies if follower else 0
        )
        yield GaugeMetricFamily("fanin_replicas", "Those that have followed this service lately", len(replicas))

    def _of_workers(self) -> Iterator[Metric]:
        cluster = self._engine.cluster
        workers = cluster.describe() if cluster else []
        yield GaugeMetricFamily("fanin_workers", "Workers that have joined, and are alive", len(workers))
        yield CounterMetricFamily(
            "fanin_worker_faults", "Groups that a fault ended", cluster.failures if cluster else 0
        )
        held, sent = ([worker[name] for worker in workers] for name in ("bytes", "sent_bytes"))
        yield GaugeMetricFamily("fanin_fullest_worker_bytes", "Its shards and their fields", max(held, default=0))
        yield CounterMetricFamily("fanin_worker_sent_bytes", "Between the workers of the present group", sum(sent))


def _place(entry: Entry) -> str:
    return "device" if entry.graph and not entry.graph.placement else entry.description["device"]
