"""Node leases: when each agent was last heard. They are kept in memory, and start afresh."""

import time
from collections import deque

from podyard_service.engine.core import Engine

_HEARTBEATS_PER_LEASE = 6
_RUSH_NODES = 20  # that return within one heartbeat's interval
_RUSH_LEASES = 3


class Leases:
    """Finds the nodes whose agents have been silent for a whole lease.

    A heartbeat costs no commit and no engine work: only a lease that runs out does.

    Invariants:
    - The lease of a node that has a stream does not run out.
    - No lease runs out within `seconds` of a load, an outage or a stall of this process.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.heartbeat = seconds / _HEARTBEATS_PER_LEASE
        self.tick = min(self.heartbeat / 4, 0.5)
        self._engine: Engine | None = None
        self._unserved: dict[str, float] = {}  # nodes with no stream whose lease still runs
        self._restarted_at = self._reviewed = time.monotonic()
        self._interrupted = False
        self._returns: deque[float] = deque(maxlen=_RUSH_NODES)  # the times of the latest

    def begin(self, engine: Engine) -> None:
        """Start a whole lease for each reachable node with an agent, in an engine just loaded."""
        self._engine = engine
        self._restarted_at = self._reviewed = now = time.monotonic()
        nodes = engine.queries.nodes().values()
        self._unserved = {n.name: now for n in nodes if n.agent_instance and n.silent_since is None}
        engine.restart_leases(time.time())

    def end(self) -> None:
        self._engine = None

    def served(self, name: str) -> None:
        """Note that a node has a stream, or is gone."""
        if self._unserved.pop(name, None) is not None:
            self._returns.append(time.monotonic())

    def unserved(self, name: str, heard: float) -> None:
        """Note that a node has lost its stream. `heard` is on the monotonic clock."""
        self._unserved[name] = heard

    def seconds_left(self, name: str) -> float:
        """For how long the last agent of a node with no stream may still run pods."""
        return (
            max(self._unserved.get(name, 0), self._restarted_at) + self.seconds - time.monotonic()
        )

    def review(self, outage: bool) -> bool:
        """Whether `enforce` has something to do. Call this every `tick`."""
        self._detect_stall(outage)
        return not outage and (self._interrupted or bool(self._expired()))

    def enforce(self, now: float) -> None:
        """Mark the nodes whose leases have run out as unreachable. Call this inside a step."""
        if self._engine is None:
            return
        self.check_for_stall(now)
        for name in self._expired():
            del self._unserved[name]
            self._engine.mark_unreachable(name, now)

    def check_for_stall(self, now: float) -> None:
        """Restart the engine's leases if this process has stood still or had an outage.

        Call this before the engine acts on deadlines that may have passed meanwhile.
        """
        self._detect_stall(outage=False)
        if self._interrupted and self._engine:
            self._interrupted = False
            self._engine.restart_leases(now)

    def _detect_stall(self, outage: bool) -> None:
        # Nobody could be heard while this process stood still or had lost its database.
        now = time.monotonic()
        if outage or now - self._reviewed > self.seconds / 3:
            self._restarted_at = now
            self._interrupted = True
        self._reviewed = now

    def _expired(self) -> list[str]:
        """The nodes whose leases have run out.

        While agents return in a rush, the others may still be waiting to be let in.
        """
        now = time.monotonic()
        returns = self._returns
        rush = len(returns) == _RUSH_NODES and returns[0] > now - self.heartbeat
        limit = now - self.seconds * (_RUSH_LEASES if rush else 1)
        if self._restarted_at > limit:
            return []
        return [name for name, heard in self._unserved.items() if heard <= limit]
