"""/metrics. It needs no token, so no label holds a name that a user has chosen."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from podyard_service.loop.counters import Counters, Histogram
from podyard_service.web.backend import Backend

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_OF_A_TRY = ("profile", "result")


def add_routes(app: web.Application, backend: Backend) -> None:
    registry = CollectorRegistry()
    registry.register(_Collector(backend))
    ProcessCollector(registry=registry)

    async def scrape(request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={"Content-Type": _CONTENT_TYPE})

    app.router.add_get("/metrics", scrape)


class _Collector(Collector):
    """Reports the loop's counters and gauges. It waits for no step and visits no pod or node."""

    def __init__(self, backend: Backend) -> None:
        self._scheduler = backend.scheduler
        self._streams = backend.middleware.streams

    def collect(self) -> Iterator[Metric]:
        yield from self._of_server()
        if counters := self._scheduler.counters:
            yield from _of_work(counters)
        # Only the leader tells these, so that a sum over replicas is right.
        if gauges := self._scheduler.gauges:
            text = "Pods that wait, by scheduling queue."
            yield _gauges("podyard_pending_pods", text, "queue", gauges.pods)
            yield _gauges("podyard_nodes", "Nodes, by state.", "state", gauges.nodes)

    def _of_server(self) -> Iterator[Metric]:
        scheduler = self._scheduler
        streams = self._streams
        now = scheduler.clock.now()
        yield GaugeMetricFamily(
            "podyard_leader", "1 if this server leads.", scheduler.leadership.is_leader
        )
        yield GaugeMetricFamily("podyard_ready", "1 if /readyz succeeds.", scheduler.ready)
        yield GaugeMetricFamily(
            "podyard_revision",
            "The latest committed revision that this server knows of.",
            scheduler.history.position.revision,
        )
        yield GaugeMetricFamily(
            "podyard_clock_offset_seconds",
            "How far the system's clock is ahead of the server's, which does not follow its jumps.",
            scheduler.clock.offset,
        )
        longest = scheduler.longest_step.latest()
        yield _gauges(
            "podyard_longest_step_seconds",
            "The longest step of the last five minutes, by the cause of its longest part.",
            "cause",
            {longest.cause: longest.seconds} if longest else {},
        )
        yield _gauges(
            "podyard_open_streams",
            "Open streams of agents, and of watches and other readers.",
            "stream",
            {"agent": streams.count(of_agent=True), "watch": streams.count(of_agent=False)},
        )
        yield _gauges(
            "podyard_stream_lag_seconds",
            "The age of the oldest news that the slowest stream has yet to take.",
            "stream",
            {"agent": scheduler.agent_streams.lag(), "watch": scheduler.history.lag(now)},
        )


def _of_work(counters: Counters) -> Iterator[Metric]:
    tries = CounterMetricFamily(
        "podyard_schedule_attempts_total", "Tries to place a pod.", labels=_OF_A_TRY
    )
    for key, count in counters.tries.items():
        tries.add_metric(key, count)
    yield tries
    durations = HistogramMetricFamily(
        "podyard_scheduling_attempt_duration_seconds",
        "The time that a try takes, without its commit.",
        labels=_OF_A_TRY,
    )
    for key, histogram in counters.try_seconds.items():
        durations.add_metric(key, _buckets(histogram), histogram.sum)
    yield durations
    yield _histogram(
        "podyard_pod_scheduling_sli_duration_seconds",
        "From a pod's creation until its first bind is committed.",
        counters.bind_seconds,
    )
    yield _histogram(
        "podyard_pod_scheduling_attempts",
        "A pod's tries up to its first bind.",
        counters.tries_per_pod,
    )
    yield CounterMetricFamily(
        "podyard_preemption_attempts_total",
        "Times that a node was nominated for a pod.",
        sum(counters.victims.counts),
    )
    yield _histogram("podyard_preemption_victims", "Victims of a nomination.", counters.victims)
    yield _histogram(
        "podyard_step_duration_seconds",
        "The time that a step takes, during which calls to the engine wait.",
        counters.step_seconds,
    )
    yield _histogram(
        "podyard_commit_duration_seconds",
        "The time that a successful commit takes.",
        counters.commit_seconds,
    )
    yield CounterMetricFamily(
        "podyard_commit_failures_total",
        "Commits that failed or whose outcome is unknown.",
        counters.commit_failures,
    )


def _gauges(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _histogram(name: str, text: str, histogram: Histogram) -> Metric:
    return HistogramMetricFamily(name, text, _buckets(histogram), histogram.sum)


def _buckets(histogram: Histogram) -> list[tuple[str, float]]:
    bounds = map(floatToGoString, histogram.bounds)
    return list(zip(bounds, accumulate(histogram.counts), strict=True))
