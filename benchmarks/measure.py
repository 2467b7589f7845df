"""The measurements, the same for every driver."""

import asyncio
import math
import time
from collections.abc import Sequence
from statistics import median
from typing import Any

from benchmarks.driver import Driver
from benchmarks.manifests import Manifest, Wave, Workload, name_of, pod
from benchmarks.servers import Servers, machine_cpu
from benchmarks.verify import violations

Figures = dict[str, Any]

RESTARTS = 3  # etcd and Nomad wait a random time of up to two seconds before an election


def percentile(values: Sequence[float], percent: int) -> float:
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


class Meter:
    """Wall and CPU time from construction to `read`."""

    def __init__(self, servers: Servers) -> None:
        self.servers = servers
        self.cpu, self.own, self.machine = servers.cpu(), time.process_time(), machine_cpu()
        self.start = time.monotonic()

    def read(self, pods: int, scheduler: str) -> Figures:
        seconds = time.monotonic() - self.start
        cpu = {name: now - self.cpu[name] for name, now in self.servers.cpu().items()}
        own = time.process_time() - self.own
        other = machine_cpu() - self.machine - own - sum(cpu.values())
        return {
            "seconds": round(seconds, 3),
            "pods_per_s": round(pods / seconds, 1),
            "pods_per_scheduler_cpu_s": round(pods / cpu[scheduler], 1) if cpu[scheduler] else None,
            "cpu_s": {name: round(used, 2) for name, used in cpu.items()},
            "generator_cpu_s": round(own, 2),
            "other_cpu_s": round(max(other, 0), 2),
            "peak_rss_mib": self.servers.peak_rss_mib(),
            "rss_mib": self.servers.rss_mib(),
        }


async def _place(driver: Driver, pods: list[Manifest]) -> None:
    await driver.send_all(driver.encode(pods))
    await driver.until_bound(map(name_of, pods))


async def _probe(driver: Driver, name: str) -> None:
    await _place(driver, [pod(name, "probe", 10, 10)])


async def _settle(servers: Servers) -> None:
    """Wait, five seconds at most, until the servers use under a tenth of a core."""
    for _ in range(10):
        before = sum(servers.cpu().values())
        await asyncio.sleep(0.5)
        if sum(servers.cpu().values()) - before < 0.05:
            return


def _encode(driver: Driver, workload: Workload, pods: list[Manifest]) -> list[bytes]:
    calls = [[each] for each in pods] if workload.one_a_call else [pods]
    return [request for call in calls for request in driver.encode(call)]


async def _bursts(driver: Driver, workload: Workload) -> Figures:
    waves = workload.waves or [Wave(workload.pods, [])]
    encoded = [_encode(driver, workload, wave.pods) for wave in waves]
    names = [[name_of(each) for each in wave.pods] for wave in waves]
    submitting = 0.0
    async with driver.clients(max(map(len, encoded))) as send_all:
        meter = Meter(driver.servers)
        for wave, requests, awaited in zip(waves, encoded, names, strict=True):
            start = time.monotonic()
            await send_all(requests)
            submitting += time.monotonic() - start
            await driver.until_bound(awaited)
            if wave.exits:
                await driver.finish(wave.exits, send_all)
        figures = meter.read(len(workload.pods), driver.scheduler)
    return figures | {"submit_seconds": round(submitting, 3)}


async def _one_at_a_time(driver: Driver, pods: list[Manifest]) -> Figures:
    requests = {name_of(p): driver.encode([p])[0] for p in pods}
    waits = []
    async with driver.client() as send:
        meter = Meter(driver.servers)
        for name, request in requests.items():
            start = time.monotonic()
            await send(request)
            await driver.until_bound([name])
            waits.append(1000 * (driver.bound_at[name] - start))
    ranks = {f"p{q}_ms": round(percentile(waits, q), 2) for q in (50, 99)}
    return meter.read(len(pods), driver.scheduler) | ranks


async def _drain(driver: Driver, pods: list[Manifest]) -> Figures:
    """Pods exist before the scheduler starts; the clock starts at its first binding."""
    driver.servers.kill(driver.scheduler)
    await driver.send_all(driver.encode(pods))
    await _settle(driver.servers)
    before = len(driver.bound_at)
    driver.start_scheduler()
    while len(driver.bound_at) == before:
        driver.servers.check_alive()
        await asyncio.sleep(0.005)
    meter, early = Meter(driver.servers), len(driver.bound_at) - before
    await driver.until_bound(map(name_of, pods))
    return meter.read(len(pods) - early, driver.scheduler)


async def _restarts(driver: Driver) -> dict[str, float]:
    """Seconds from SIGKILL to the binding of a new pod."""
    seconds = {}
    if len(driver.servers.running) > 1:
        await _settle(driver.servers)
        start = time.monotonic()
        driver.servers.kill(driver.scheduler)
        driver.start_scheduler()
        await _probe(driver, "after-scheduler-restart")
        seconds["scheduler"] = round(time.monotonic() - start, 3)
    return seconds | {"all": median([await _restart_all(driver, n) for n in range(RESTARTS)])}


async def _restart_all(driver: Driver, number: int) -> float:
    await _settle(driver.servers)
    await driver.stop_watcher()
    start = time.monotonic()
    driver.servers.kill()
    await driver.start_api()
    driver.start_scheduler()
    await driver.start_watcher()
    await _probe(driver, name := f"after-restart-{number}")
    return round(driver.bound_at[name] - start, 3)


async def run(driver: Driver, workload: Workload, out: Figures, drain: bool, restart: bool) -> None:
    """Fill `out` as figures arrive, so that a run that times out keeps what it has."""
    await driver.start_api()
    await driver.add_cluster(workload)
    await driver.start_watcher()
    driver.start_scheduler()
    await _place(driver, workload.setup_pods)
    await _probe(driver, "warm-up")
    await _settle(driver.servers)
    if workload.one_at_a_time:
        out |= await _one_at_a_time(driver, workload.pods)
    elif drain and not workload.waves and len(driver.servers.running) > 1:
        out |= await _drain(driver, workload.pods) | {"drain": True}
    else:
        out |= await _bursts(driver, workload)
    placed = await driver.placements()
    out["nodes_used"] = len(set(placed.values()))
    out["victims"] = sum(name_of(p) not in placed for p in workload.setup_pods)
    out["violations"] = violations(workload, placed, driver.bound_to)[:10]
    if restart:
        out["restart_s"] = await _restarts(driver)
        kept = await driver.placements()
        if lost := sum(kept.get(name) != node for name, node in placed.items()):
            out["violations"].append(f"{lost} placements did not survive the restart")
