"""Runs the server or an agent in the foreground until a signal ends it."""

import asyncio
import contextlib
import ipaddress
import logging
import resource
import signal
from collections.abc import Coroutine
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import typer
import uvloop

from podyard_cli.serving.home import make_home, recording_http_url, server_id, token_reader
from podyard_cli.serving.log_format import announce, logs_json, start_logging
from podyard_cli.terminal import Failure

if TYPE_CHECKING:
    from podyard_agent.main import AgentSettings
    from podyard_service.server import Server, Settings

log = logging.getLogger("podyard")

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_OPEN_FILES = 65_536


def run_until_signal(
    work: Coroutine[Any, Any, None], log_format: str | None = None, log_level: str | None = None
) -> None:
    """Start logging, and run the work until it ends or a signal comes.

    The first SIGINT or SIGTERM cancels the work and lets it clean up. A second one kills.
    """
    try:
        start_logging(log_format, log_level)
    except Failure:
        work.close()
        raise
    try:
        uvloop.run(_supervise(work))
    except Exception as error:
        if not logs_json():
            raise
        log.error("%s", error, exc_info=not isinstance(error, Failure))
        raise typer.Exit(error.exit_code if isinstance(error, Failure) else 1) from error


async def _supervise(work: Coroutine[Any, Any, None]) -> None:
    """Await the work, and cancel it at the first stop signal."""
    loop = asyncio.get_running_loop()
    task = loop.create_task(work)

    def stop() -> None:
        for number in _STOP_SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)
        log.info("stopping")
        task.cancel()

    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, stop)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


async def serve(settings: "Settings", insecure: bool, with_agent: bool) -> None:
    """Run the server, and with `with_agent` an agent beside it.

    This fills in the settings' token, and their database if there is none.
    """
    from podyard_service.api.access.keyring import OwnToken
    from podyard_service.server import StartError, running

    home = make_home()
    token = None if insecure else OwnToken(token_reader(), server_id())
    _allow_many_connections()
    # A bare path means SQLite, and needs no escaping as a URL would.
    database_url = settings.database_url or str(home / "podyard.db")
    try:
        settings = replace(settings, database_url=database_url, token=token)
        async with running(settings) as server:
            if warning := exposure(server.address, insecure, tls=bool(settings.tls)):
                log.warning(warning)
            if server.site:
                log.info("dashboard, metrics and probes: %s", server.site)
                if warning := _site_exposure(settings.http, insecure, tls=bool(settings.tls)):
                    log.warning(warning)
            local = await _local_agent(server, settings) if with_agent else None
            with recording_http_url(server.site):
                announce(f"podyard is listening on {server.address}")
                jobs: list[Coroutine[Any, Any, Any]] = [server.failed()]
                if local:
                    jobs.append(agent(local))
                await _until_one_fails(jobs)
    except StartError as error:
        raise Failure(str(error)) from error


async def agent(settings: "AgentSettings") -> None:
    from podyard_agent.main import AgentError, run_agent

    try:
        await run_agent(settings)
    except AgentError as error:
        raise Failure(str(error)) from error


async def _local_agent(server: "Server", settings: "Settings") -> "AgentSettings":
    """The settings of the agent that `serve --agent` runs.

    The agent finds the token as any client does. With TLS, it needs an address that the certificate
    names, so each candidate is tried.
    """
    from podyard import AsyncClient, NotFound, PodyardError
    from podyard_agent.main import AgentSettings
    from podyard_service.server import WILDCARDS

    host, _, port = server.address.rpartition(":")
    nearest = f"{WILDCARDS.get(host, host)}:{port}"
    # It calls a wildcard over loopback, where gang members on other machines could not reach it.
    outside = server.advertised.rpartition(":")[0] if host in WILDCARDS else None
    local = AgentSettings(server=nearest, address=outside, ca_file="", cert_file="", key_file="")
    if not (tls := settings.tls):
        return local
    ca = tls.ca or "system"
    cert, key = tls.as_client
    problems = []
    by_name = [f"localhost:{port}"] if _is_loopback(nearest) else []
    for address in dict.fromkeys((nearest, *by_name, server.advertised)):
        try:
            async with AsyncClient(
                address, timeout=3, ca_file=ca, cert_file=cert, key_file=key
            ) as client:
                with contextlib.suppress(NotFound):
                    await client.get_pod("any")
            return replace(local, server=address, ca_file=ca, cert_file=cert, key_file=key)
        except PodyardError as error:
            problems.append(error)
    raise Failure(f"--agent cannot call this server; see --tls-ca and --advertise: {problems[0]}")


def _allow_many_connections() -> None:
    """Raise the limit on open files.

    Each agent takes a descriptor, and the usual soft limit is 1,024.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


async def _until_one_fails(jobs: list[Coroutine[Any, Any, Any]]) -> None:
    """Run the jobs together, and raise the first error.

    Every job has ended when this returns, so the agent stops before its server does.
    """
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def exposure(address: str, insecure: bool, tls: bool = False) -> str | None:
    """The warning that a server on this address deserves, if any."""
    local = _is_loopback(address)
    if insecure:
        who = "any user of this machine" if local else f"anyone who can reach {address}"
        return f"authentication is off: {who} can run commands on every agent"
    if local or tls:
        return None
    return (
        f"{address} is beyond loopback and there is no TLS: the token and the pods cross the"
        " network in clear text; use a trusted network or a tunnel"
    )


def _site_exposure(address: str, insecure: bool, tls: bool) -> str | None:
    """The warning that a dashboard on this address deserves, if any."""
    if _is_loopback(address):
        return None
    if insecure:
        return f"authentication is off: anyone who can reach {address} can read every pod"
    return exposure(address, insecure, tls)


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
