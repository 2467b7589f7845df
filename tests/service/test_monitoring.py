"""The HTTP site's probes and metrics, and the log."""

import asyncio
import json
import logging
import signal
import socket
import sqlite3
import ssl
import subprocess
import sys
import threading
from contextlib import closing

import httpx
import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from podyard_cli.serving.log_format import JsonFormat, TextFormat
from podyard_service.loop import scheduler_loop
from podyard_service.loop.counters import Histogram
from podyard_service.server import Settings, running
from podyard_service.web import dashboard
from tests.service.holders import admin, replicas
from tests.support.builders import exited, job, node, pod, refused
from tests.support.processes import eventually
from tests.support.wire import Wire, failure

HTTP = "--http", "127.0.0.1:0"
TRIES = "podyard_schedule_attempts_total"


def base_url(site):
    return (site.home / "http").read_text().strip()


def get(site, path, verify=False):
    return httpx.get(base_url(site) + path, verify=verify, trust_env=False, timeout=30)


def scrape(site):
    """By name, then the labels' values in the order of their names."""
    families = text_string_to_metric_families(get(site, "/metrics").raise_for_status().text)
    return {
        " ".join(
            [sample.name, *(value for _, value in sorted(sample.labels.items()))]
        ): sample.value
        for family in families
        for sample in family.samples
    }


def scrape_at_rest(site):
    return eventually(lambda: not (found := scrape(site))["podyard_pending_pods active"] and found)


def records(process):
    return [json.loads(line) for line in process.log.read_text().split("\n")[:-1]]


def test_metrics_and_the_log_follow_what_is_committed(site):
    server = site.serve(*HTTP, "--log-format", "json", "--log-level", "debug", "--node-lease", "1s")
    assert [get(site, path).text for path in ("/healthz", "/readyz")] == ["ok\n"] * 2
    wire, empty = Wire(site), scrape(site)
    assert (empty["podyard_leader"], empty[f"{TRIES} default-scheduler error"]) == (1, 0)
    assert sys.platform != "linux" or empty["process_resident_memory_bytes"] > 0

    wire.register(node("n", 4), node("closed", unschedulable=True))
    low = wire.submit(pod("low1", 2), pod("low2", 2)).pods
    wire.submit(pod("urgent", 4, priority=9))
    wire.submit(pod("huge", 99))
    found = scrape_at_rest(site)
    assert found[f"{TRIES} default-scheduler scheduled"] == 2
    assert found[f"{TRIES} default-scheduler unschedulable"] >= 2
    assert found["podyard_pending_pods unschedulable"] == 2
    assert found["podyard_preemption_attempts_total"] == 1
    assert [found[f"podyard_preemption_victims_bucket {n}"] for n in (1.0, 2.0)] == [0, 1]
    assert (found["podyard_nodes ready"], found["podyard_nodes cordoned"]) == (1, 1)
    assert found["podyard_commit_duration_seconds_count"] >= 4
    assert 6 <= found["podyard_revision"] <= wire.list().position.revision

    wire.submit(pod("rehearsed", 4, priority=99), dry_run=True)
    with admin(site) as client:
        client.explain(pod("", 4, priority=99))
        assert len(client.demand()) == 1
    later, counted = scrape(site), ("podyard_sched", "podyard_p")
    assert [key for key in found if found[key] != later[key] and key.startswith(counted)] == []

    wire.report(*(exited(each.uid) for each in low))
    wire.register(node("more", 3))
    wire.submit_jobs(job("gang", 3, gang={}))
    found = scrape_at_rest(site)
    assert found[f"{TRIES} default-scheduler scheduled"] == 6
    timed = "podyard_scheduling_attempt_duration_seconds_{} default-scheduler scheduled"
    assert found[timed.format("count")] == 4
    assert found["podyard_pod_scheduling_sli_duration_seconds_count"] == 6
    assert found["podyard_pod_scheduling_sli_duration_seconds_sum"] > found[timed.format("sum")] > 0
    assert found["podyard_pod_scheduling_attempts_bucket 1.0"] == 5
    wire.report(refused(wire.get("urgent").metadata.uid))
    eventually(lambda: scrape(site)[f"{TRIES} default-scheduler scheduled"] == 7)
    assert scrape(site)["podyard_pod_scheduling_sli_duration_seconds_count"] == 6

    wire.subscribe(nodes=[node("flaky", 1)])
    eventually(lambda: scrape(site)["podyard_nodes unreachable"] == 1)
    wire.subscribe(nodes=[node("flaky", 1)])

    port = int(base_url(site).rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port)) as raw:
        raw.sendall(f"GET / HTTP/1.1\r\nAuthorization: Bearer {site.token}\0\r\n\r\n".encode())
        assert b" 400 " in raw.recv(100)
    get(site, f"/?token={site.token}")
    with socket.create_connection(("127.0.0.1", port)) as unfinished:
        unfinished.sendall(b"POST /metrics HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n")
        unfinished.recv(100)
        server.send_signal(signal.SIGTERM)
        assert server.wait(30) == 0
    assert not (site.home / "http").exists()
    assert site.token not in server.log.read_text()
    log = records(server)
    assert [each["level"] for each in log if each.get("node") == "flaky"][:2] == ["warning", "info"]
    assert [each["level"] for each in log if each.get("pod") == "default/low1"] == ["debug"]
    assert [each for each in log if each["level"] == "error"] == []


def test_streams_that_are_not_read_lag_and_a_stale_url_is_removed(site):
    site.serve(*HTTP)
    wire, reader = Wire(site), Wire(site)
    watch, agent = reader.watch(), reader.subscribe(nodes=[node("n", pods=1000)])
    next(watch)
    lags = [f"podyard_stream_lag_seconds {stream}" for stream in ("agent", "watch")]
    eventually(lambda: not any(scrape(site)[each] for each in lags))
    found = scrape(site)
    assert (found["podyard_open_streams agent"], found["podyard_open_streams watch"]) == (1, 1)
    for batch in range(20):
        pods = [pod(f"p{batch}-{i}") for i in range(10)]
        for each in pods:
            each.metadata.annotations["ballast"] = "x" * 250_000
        wire.submit(*pods)
        if all(scrape(site)[each] > 0 for each in lags):
            break
    else:
        pytest.fail("no lag")
    watch.cancel()
    agent.responses.cancel()
    eventually(lambda: not any(scrape(site)[each] for each in lags))

    site.kill(site.server)
    assert (site.home / "http").exists()
    site.serve()
    assert not (site.home / "http").exists()


def test_a_follower_is_ready_and_takes_over_the_gauges(tmp_path, postgres_url):
    with replicas(tmp_path, postgres_url, *HTTP) as (leader, follower):
        Wire(follower).submit(pod("waits", 1))
        assert get(follower, "/readyz").status_code == 200
        assert f"follows {leader.address}" in follower.server.log.read_text()
        found = scrape(follower)
        assert (found["podyard_leader"], found.get("podyard_pending_pods active")) == (0, None)
        with admin(follower) as client:
            assert [each.count for each in client.demand()] == [1]
        leader.server.terminate()
        eventually(lambda: scrape(follower).get("podyard_pending_pods unschedulable") == 1)
        assert scrape(follower)["podyard_leader"] == 1


def test_a_failed_commit_counts_for_nothing_and_ends_readiness(site):
    site.serve(*HTTP)
    wire = Wire(site)
    wire.register(node("n"))
    with closing(sqlite3.connect(site.home / "podyard.db", isolation_level=None)) as database:
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        tables = [name for (name,) in database.execute(query)]
        for name in tables:
            refuse = "BEGIN SELECT RAISE(ABORT, 'out of order'); END"
            database.execute(f"CREATE TRIGGER no_{name} BEFORE UPDATE ON {name} {refuse}")
        failure("UNAVAILABLE", wire.submit, pod("p", 1))
        eventually(lambda: get(site, "/readyz").status_code == 503)
        assert get(site, "/healthz").status_code == 200
        for name in tables:
            database.execute(f"DROP TRIGGER no_{name}")
    eventually(lambda: get(site, "/readyz").status_code == 200)
    found = scrape(site)
    assert found["podyard_commit_failures_total"] == 1
    assert found[f"{TRIES} default-scheduler scheduled"] == 0
    assert "recovered" in site.server.log.read_text()


def test_the_site_answers_during_the_load_and_cancels_its_handlers_at_the_end(
    tmp_path, monkeypatch
):
    may_load, load = threading.Event(), scheduler_loop.load
    entered, cancelled, ports = asyncio.Event(), asyncio.Event(), asyncio.Queue()
    start = web.SockSite.start

    async def forever(request):
        entered.set()
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    async def start_and_tell(site):
        await start(site)
        ports.put_nowait(site.name.rpartition(":")[2])

    monkeypatch.setattr(
        scheduler_loop, "load", lambda *args, **named: may_load.wait(60) and load(*args, **named)
    )
    monkeypatch.setattr(dashboard, "add_routes", lambda app, _: app.router.add_get("/", forever))
    monkeypatch.setattr(web.SockSite, "start", start_and_tell)
    monkeypatch.setattr("podyard_service.server.keep_pauses_short", lambda: None)

    async def serve():
        async with running(Settings(str(tmp_path / "db"), "127.0.0.1:0", None, http=HTTP[1])):
            await entered.wait()

    async def scenario():
        server = asyncio.create_task(serve())
        url = f"http://127.0.0.1:{await ports.get()}"
        async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as client:
            found = [await client.get(path) for path in ("/healthz", "/readyz", "/metrics")]
            may_load.set()
            assert [each.status_code for each in found] == [200, 503, 200]
            with pytest.raises(httpx.RemoteProtocolError):
                await client.get("/")
        await server
        assert cancelled.is_set()

    asyncio.run(scenario())


def test_mutual_tls_lets_only_probes_in_without_a_certificate(site):
    for name in ("server", "client", "stranger"):
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
        command += f" -keyout {name}.key -out {name}.crt -subj /CN={name}"
        command += " -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(command.split(), cwd=site.folder, check=True, capture_output=True)
    tls = "--tls-cert server.crt --tls-key server.key --tls-client-ca client.crt"
    site.serve(*HTTP, *tls.split())
    assert base_url(site).startswith("https://127.0.0.1:")

    def statuses(name=None):
        context = ssl.create_default_context(cafile=site.folder / "server.crt")
        if name:
            context.load_cert_chain(site.folder / f"{name}.crt", site.folder / f"{name}.key")
        return [get(site, path, context).status_code for path in ("/readyz", "/metrics", "/")]

    assert statuses() == [200, 403, 403]
    assert statuses("client")[:2] == [200, 200]
    with pytest.raises((httpx.TransportError, ssl.SSLError)):
        statuses("stranger")


def test_a_start_that_fails_says_why_in_one_line(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = "--listen", "127.0.0.1:0", "--http", f"127.0.0.1:{taken.getsockname()[1]}"
        result = site.run("serve", *flags, env={"PODYARD_LOG_FORMAT": "json"})
    assert result.returncode == 1
    assert "pass another --http" in json.loads(result.stderr)["message"]
    result = site.run("serve", "--listen", "127.0.0.1:0", "--http", "0.0.0.0:0")
    assert (result.stderr.count("\n"), "--allow-plaintext" in result.stderr) == (1, True)
    result = site.run("agent", env={"PODYARD_LOG_LEVEL": "loud"})
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "PODYARD_LOG_LEVEL is 'loud'; choose one of debug" in result.stderr


def test_odd_text_and_exceptions_stay_inside_their_record():
    odd = 'a"}\n2026-01-01 ERROR forged\x1b[2J\u2028\udcff'
    error = ValueError(odd)
    record = logging.LogRecord("x", logging.ERROR, "", 0, "%s", (odd,), (ValueError, error, None))
    line = JsonFormat().format(record)
    assert line.isascii() and line.isprintable()
    entry = json.loads(line)
    assert entry["message"] == odd[:-1] + "\\udcff"
    assert entry["exception"] == f"ValueError: {entry['message']}"
    first, *rest = TextFormat().format(record).split("\n")
    assert first.isprintable() and "forged" in first
    assert [each.startswith("  ") and each.isprintable() for each in rest] == [True, True]


def test_a_bucket_includes_its_upper_bound():
    histogram = Histogram((1, 2, 4))
    histogram.add([9, 2, 0, 1, 2, 1.5])
    histogram.add([4])
    assert (histogram.counts, histogram.sum) == ([2, 3, 1, 1], 19.5)
