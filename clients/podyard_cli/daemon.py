"""Runs the server or an agent in the foreground until a signal ends it."""

import asyncio
import ipaddress
import logging
import signal
from collections.abc import Coroutine
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import uvloop

from podyard_cli.home import make_home, server_token
from podyard_cli.terminal import Failure, printable

if TYPE_CHECKING:
    from podyard_agent.main import AgentSettings
    from podyard_service.server import Settings

log = logging.getLogger("podyard")

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "[::]": "localhost"}


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def run_until_signal(work: Coroutine[Any, Any, None]) -> None:
    """The first SIGINT or SIGTERM cancels the work and lets it clean up. A second one kills."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.getLogger("alembic").setLevel(logging.WARNING)
    uvloop.run(_supervise(work))


async def _supervise(work: Coroutine[Any, Any, None]) -> None:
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
    """Fills in the token, and the database if there is none."""
    from podyard_service.server import StartError, running

    home = make_home()
    token = None if insecure else server_token()
    # A bare path means SQLite, and needs no escaping as a URL would.
    database_url = settings.database_url or str(home / "podyard.db")
    try:
        settings = replace(settings, database_url=database_url, token=token)
        async with running(settings) as server:
            _warn_of_exposure(server.address, insecure)
            print(f"podyard is listening on {server.address}", flush=True)
            jobs: list[Coroutine[Any, Any, Any]] = [server.failed()]
            if with_agent:
                jobs.append(_local_agent(server.address, token))
            await _until_one_fails(jobs)
    except StartError as error:
        raise Failure(str(error)) from error


async def agent(settings: "AgentSettings") -> None:
    from podyard_agent.main import AgentError, run_agent

    try:
        await run_agent(settings)
    except AgentError as error:
        raise Failure(str(error)) from error


async def _local_agent(address: str, token: str | None) -> None:
    from podyard_agent.main import AgentSettings

    host, _, port = address.rpartition(":")
    await agent(AgentSettings(server=f"{_WILDCARDS.get(host, host)}:{port}", token=token))


async def _until_one_fails(jobs: list[Coroutine[Any, Any, Any]]) -> None:
    """Every job has ended when this returns, so the agent stops before its server does."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def exposure(address: str, insecure: bool) -> str | None:
    """The warning that a server on this address deserves, if any."""
    host = address.rpartition(":")[0].strip("[]")
    try:
        local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = host == "localhost"
    if insecure:
        who = "any user of this machine" if local else f"anyone who can reach {address}"
        return f"authentication is off: {who} can run commands on every agent"
    if local:
        return None
    return (
        f"{address} is beyond loopback and there is no TLS: the token and the pods cross the"
        " network in clear text; use a trusted network or a tunnel"
    )


def _warn_of_exposure(address: str, insecure: bool) -> None:
    if warning := exposure(address, insecure):
        log.warning(warning)
