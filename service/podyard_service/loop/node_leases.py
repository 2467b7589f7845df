"""Node leases: when each agent was last heard. They are kept in memory, and start afresh."""

import time
from collections import deque

from podyard_service.engine.core import Engine

_HEARTBEATS_PER_LEASE = 6
_RUSH_NODES = 20  # that return within one heartbeat's interval
_RUSH_LEASES = 3
_EXPIRED_AT_A_TIME = 2000


class NodeLeases:
    """Finds the nodes whose agents have been silent for a whole lease.

    A heartbeat costs no commit and no engine work: only a lease that runs out does.

    Invariants:
    - The lease of a node that has a stream does not run out.
    - No lease runs out within `seconds` of a load, an outage or a stall of this process, nor
      of the last moment at which an earlier leader could extend it.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.heartbeat = seconds / _HEARTBEATS_PER_LEASE
        self.tick = min(self.heartbeat / 4, 0.5)
        self._unserved: dict[str, float] = {}  # nodes with no stream whose lease still runs
        self._restarted_at = self._reviewed = time.monotonic()
        self._interrupted = False
        self._returns: deque[float] = deque(maxlen=_RUSH_NODES)  # the times of the latest

    def begin(self, engine: Engine, now: float, overlap: float) -> None:
        """Start a whole lease for each reachable node with an agent, in an engine just loaded.

        The leases start after `overlap` seconds, in which an earlier leader may still extend them.
        """
        self._reviewed = begun = time.monotonic()
        self._restarted_at = begun + overlap
        nodes = engine.queries.nodes().values()
        self._unserved = {
            n.name: begun for n in nodes if n.agent_instance and n.silent_since is None
        }
        engine.restart_leases(now + overlap)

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
        """Whether `take_expired` or `take_stall` has something to give. Call this every `tick`."""
        self._detect_stall(outage)
        return not outage and (self._interrupted or bool(self._expired()))

    def take_expired(self) -> list[str]:
        """Some of the nodes whose leases have run out, for a step to mark as unreachable."""
        self._detect_stall(outage=False)
        names = self._expired()[:_EXPIRED_AT_A_TIME]
        for name in names:
            del self._unserved[name]
        return names

    def take_stall(self) -> bool:
        """Whether this process has stood still or had an outage since the last call.

        The engine's leases must then restart, before it acts on deadlines that have passed.
        """
        self._detect_stall(outage=False)
        stalled, self._interrupted = self._interrupted, False
        return stalled

    def _detect_stall(self, outage: bool) -> None:
        # Nobody could be heard while this process stood still or had lost its database.
        now = time.monotonic()
        if outage or now - self._reviewed > self.seconds / 3:
            self._restarted_at = max(now, self._restarted_at)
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
