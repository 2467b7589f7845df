"""The agents of all nodes, with a check of every Bind against its node's capacity."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence

from benchmarks.idle_agent import Agent, Attempt, Listener
from benchmarks.servers import RunError

Size = tuple[int, int]  # millicores and MiB


class Fleet:
    def __init__(self, nodes: Mapping[str, Size], nodes_a_stream: int) -> None:
        names = list(nodes)
        self.agents = [
            Agent(names[at : at + nodes_a_stream], self._started, self._evicted)
            for at in range(0, len(names), nodes_a_stream)
        ]
        self.binds = 0
        self.last_bind = 0.0
        self.victims: list[Attempt] = []
        self.on_binds: Listener = lambda attempts: None
        self._free = dict(nodes)
        self._streams: list[asyncio.Task[None]] = []
        self._failure: BaseException | None = None
        self._progress = asyncio.Event()

    async def connect(self, address: str, token: str) -> None:
        """All at once. Returns when every agent has its Welcome."""
        waiting = len(self.agents)

        def welcomed() -> None:
            nonlocal waiting
            waiting -= 1
            self._progress.set()

        for agent in self.agents:
            self._streams.append(asyncio.create_task(agent.subscribe(address, token, welcomed)))
            self._streams[-1].add_done_callback(self._ended)
        await self._until(lambda: not waiting)

    async def disconnect(self) -> None:
        streams, self._streams = self._streams, []
        for stream in streams:
            stream.remove_done_callback(self._ended)
            stream.cancel()
        await asyncio.gather(*streams, return_exceptions=True)

    def finish(self, attempts: Sequence[Attempt]) -> None:
        """They are all of one agent."""
        if attempts:
            self._take(attempts, -1)
            attempts[0].agent.report_exit(attempts)

    async def finish_and_wait(self, attempt: Attempt) -> None:
        """Returns once the server has stored the exit."""
        self._take([attempt], -1)
        await attempt.agent.report_exit([attempt]).wait()
        self.check()

    async def until_binds(self, total: int) -> None:
        await self._until(lambda: self.binds >= total)

    def check(self) -> None:
        """Raises if a stream has ended, or has brought a wrong Bind."""
        if self._failure:
            raise self._failure

    def _started(self, attempts: list[Attempt]) -> None:
        self._take(attempts, 1)
        self.binds += len(attempts)
        self.last_bind = time.monotonic()
        self.on_binds(attempts)
        self._progress.set()

    def _evicted(self, attempts: list[Attempt]) -> None:
        self._take(attempts, -1)
        self.victims += attempts

    def _take(self, attempts: Sequence[Attempt], sign: int) -> None:
        for each in attempts:
            asked, (cpu, memory) = (
                each.pod.spec.containers[0].resources.requests,
                self._free[each.node],
            )
            cpu -= sign * int(asked["cpu"].removesuffix("m"))
            memory -= sign * int(asked["memory"].removesuffix("Mi"))
            if min(cpu, memory) < 0:
                raise RunError(f"{each.name} overcommits {each.node}")
            self._free[each.node] = cpu, memory

    def _ended(self, stream: asyncio.Task[None]) -> None:
        self._failure = self._failure or (None if stream.cancelled() else stream.exception())
        self._progress.set()

    async def _until(self, done: Callable[[], bool]) -> None:
        while True:
            self.check()
            if done():
                return
            self._progress.clear()
            await self._progress.wait()
