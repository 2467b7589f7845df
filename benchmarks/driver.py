"""What the measurements need from a scheduler under test."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from benchmarks.servers import RunError, Servers
from benchmarks.workloads import Manifest, Workload

CONNECTIONS = 64
POLL_SECONDS = 0.01  # it adds to a restart's time, but so would a probe that hogs a core

Send = Callable[[bytes], Awaitable[object]]
SendAll = Callable[[Sequence[bytes]], Awaitable[None]]


class Driver(ABC):
    scheduler: str  # the server process that makes placement decisions

    def __init__(self, servers: Servers) -> None:
        self.servers = servers
        self.bound_at: dict[str, float] = {}
        self.bound_to: dict[str, str] = {}  # as the watch told it, finished pods included
        self._progress = asyncio.Event()
        self._watcher: asyncio.Task[None] | None = None

    @abstractmethod
    def settings(self) -> dict[str, str]:
        """The version, and whatever else sets this run apart."""

    @abstractmethod
    async def start_api(self) -> None:
        """Start storage and API, on existing data if any; return once they answer."""

    @abstractmethod
    def start_scheduler(self) -> None:
        """Start the scheduler, where that is a process of its own."""

    @abstractmethod
    async def add_cluster(self, workload: Workload) -> None:
        """Create the workload's nodes and priority classes."""

    @abstractmethod
    def encode(self, pods: list[Manifest]) -> list[bytes]:
        """The requests that submit these pods; built before the clock starts."""

    @abstractmethod
    def client(self) -> AbstractAsyncContextManager[Send]:
        """A connection: it sends one encoded request at a time and waits for the answer."""

    @abstractmethod
    async def watch(self, subscribed: asyncio.Event) -> None:
        """Set `subscribed`, then call `observe` for every new binding, forever."""

    @abstractmethod
    async def placements(self) -> dict[str, str]:
        """Live pod name -> node name, read back from the server."""

    async def finish(self, names: Sequence[str], send_all: SendAll) -> None:
        """End these bound pods, and return once that is stored."""
        raise RunError(f"the driver of {self.scheduler} cannot end pods")

    @asynccontextmanager
    async def clients(self, wanted: int) -> AsyncIterator[SendAll]:
        """Open connections, `CONNECTIONS` at most, which share out the requests that they get."""
        async with AsyncExitStack() as stack:
            count = min(CONNECTIONS, wanted)
            senders = [await stack.enter_async_context(self.client()) for _ in range(count)]

            async def send_all(requests: Sequence[bytes]) -> None:
                pending = iter(requests)

                async def work(send: Send) -> None:
                    for request in pending:
                        await send(request)

                await asyncio.gather(*map(work, senders))

            yield send_all

    async def send_all(self, requests: Sequence[bytes]) -> None:
        async with self.clients(len(requests)) as send_all:
            await send_all(requests)

    def observe(self, name: str, node: str = "") -> None:
        """A driver that can `finish` pods gives the node, which cannot be read back later."""
        if self.bound_to.setdefault(name, node) != node:
            raise RunError(f"{name} was bound to {self.bound_to[name]} and then to {node}")
        self.bound_at.setdefault(name, time.monotonic())
        self._progress.set()

    async def start_watcher(self) -> None:
        subscribed = asyncio.Event()

        def wake_waiters(_: object) -> None:
            subscribed.set()
            self._progress.set()

        self._watcher = asyncio.create_task(self.watch(subscribed))
        self._watcher.add_done_callback(wake_waiters)
        await subscribed.wait()

    async def stop_watcher(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            await asyncio.gather(self._watcher, return_exceptions=True)

    async def until_bound(self, names: Iterable[str]) -> None:
        for name in names:
            while name not in self.bound_at:
                if self._watcher and self._watcher.done():
                    raise RunError(f"the watch ended: {self._watcher.exception()}")
                self._progress.clear()
                await self._progress.wait()

    async def until_answers(self, probe: Callable[[], Awaitable[object]]) -> None:
        while True:
            self.servers.check_alive()
            try:
                await probe()
                return
            except (OSError, EOFError, RunError):
                await asyncio.sleep(POLL_SECONDS)
