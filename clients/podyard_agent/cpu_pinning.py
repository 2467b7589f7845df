"""Gives attempts that request whole CPUs some of their own, for `--enforce-requests`."""

import contextlib
import os
import sys
from collections.abc import Collection, Iterable
from pathlib import Path


class CpuPool:
    """The CPUs that no attempt is pinned to."""

    def __init__(self, numa_nodes: list[list[int]]) -> None:
        """Each list has one NUMA node's CPUs, with the threads of a core next to each other."""
        self.numa_nodes = numa_nodes
        self._taken: set[int] = set()

    def take(self, count: int) -> list[int]:
        """So many CPUs from as few NUMA nodes as can be, or none if there are too few."""
        free = [[cpu for cpu in node if cpu not in self._taken] for node in self.numa_nodes]
        if count > sum(map(len, free)):
            return []
        chosen: list[int] = []
        while (needed := count - len(chosen)) > 0:
            # The fullest node that will do leaves the emptier ones to larger pods.
            fitting = [node for node in free if len(node) >= needed]
            node = min(fitting, key=len) if fitting else max(free, key=len)
            free.remove(node)
            chosen += node[:needed]
        self.reserve(chosen)
        return sorted(chosen)

    def reserve(self, cpus: Iterable[int]) -> None:
        self._taken.update(cpus)

    def release(self, cpus: Iterable[int]) -> None:
        self._taken.difference_update(cpus)


def find_numa_nodes(system: Path = Path("/sys/devices/system")) -> list[list[int]]:
    """The CPUs that the agent may use, by NUMA node. There are none where nothing can be pinned."""
    if sys.platform != "linux":
        return []
    allowed = os.sched_getaffinity(0)
    lists = sorted(system.glob("node/node[0-9]*/cpulist"))
    nodes = [_read_list(path) & allowed for path in lists] or [allowed]
    return [_by_core(node, system) for node in nodes if node]


def _by_core(cpus: Collection[int], system: Path) -> list[int]:
    def core_and_thread(cpu: int) -> tuple[int, int]:
        siblings = _read_list(system / f"cpu/cpu{cpu}/topology/thread_siblings_list")
        return min(siblings, default=cpu), cpu

    return sorted(cpus, key=core_and_thread)


def _read_list(path: Path) -> set[int]:
    """The numbers in a file such as "0-3,8", or none if it is missing."""
    numbers: set[int] = set()
    with contextlib.suppress(OSError):
        for part in filter(None, path.read_text().strip().split(",")):
            first, _, last = part.partition("-")
            numbers.update(range(int(first), int(last or first) + 1))
    return numbers
