"""Place a real GPU cluster's pods with Podyard, then check the result from the trace alone.

    podyard serve                        # with an empty database
    python examples/openb.py FOLDER

FOLDER holds openb_node_list_all_node.csv and openb_pod_list_default.csv, from Alibaba's
cluster-trace-gpu-v2023 (github.com/alibaba/clusterdata), published with Weng et al., "Beware of
Fragmentation", USENIX ATC 2023. All pods arrive at once and none ends. A pod that uses a share of
a GPU is given a whole one.
"""

import argparse
import asyncio
import csv
import re
import sys
import time
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import podyard
from podyard.agent import Attempt
from podyard.v1.pod_pb2 import SCHEDULING_QUEUE_UNSCHEDULABLE, Pod, PodStatus

GPU = "nvidia.com/gpu"
PODS_PER_NODE = 110
BATCH_SIZE = 1000

# What the server says of a node that is short of each of a Size's fields.
REASONS = ("Insufficient cpu", "Insufficient memory", f"Insufficient {GPU}", "Too many pods")


class Size(NamedTuple):
    millicores: int
    mib: int
    gpus: int
    pods: int

    def quantities(self) -> dict[str, str]:
        gpus = {GPU: str(self.gpus)} if self.gpus else {}
        return {"cpu": f"{self.millicores}m", "memory": f"{self.mib}Mi"} | gpus


class Trace(NamedTuple):
    nodes: dict[str, Size]
    pods: dict[str, Size]


def read_trace(folder: Path) -> Trace:
    def sizes(file: str, name: str, gpus: str, pods: int) -> dict[str, Size]:
        with (folder / file).open(newline="") as lines:
            return {
                row[name]: Size(int(row["cpu_milli"]), int(row["memory_mib"]), int(row[gpus]), pods)
                for row in csv.DictReader(lines, restval="")
            }

    return Trace(
        nodes=sizes("openb_node_list_all_node.csv", "sn", "gpu", PODS_PER_NODE),
        pods=sizes("openb_pod_list_default.csv", "name", "num_gpu", 1),
    )


class Recorder(podyard.Agent):
    """Serves all the nodes. It runs nothing, and notes where each pod was sent."""

    def __init__(self, nodes: list[str], server: str) -> None:
        super().__init__(nodes, server=server)
        self.streamed: dict[str, str] = {}

    async def start(self, attempt: Attempt) -> None:
        self.streamed[attempt.pod.metadata.name] = attempt.node_name

    async def stop(self, attempt: Attempt, grace: float) -> None:
        attempt.exited(143)


def settled(pod: Pod) -> bool:
    """It is parked, or the agent has its Bind and has said so."""
    return pod.status.queue == SCHEDULING_QUEUE_UNSCHEDULABLE or pod.status.phase != "Pending"


async def submit(client: podyard.AsyncClient, sizes: dict[str, Size]) -> None:
    """Submit the pods, and return once all have settled."""
    pods = [podyard.pod(name, resources=size.quantities()) for name, size in sizes.items()]
    async with client.watch() as events:
        for at in range(0, len(pods), BATCH_SIZE):
            await client.submit(pods[at : at + BATCH_SIZE])
        waiting = set(sizes)
        while waiting:
            pod = (await anext(events)).pod
            if settled(pod):
                waiting.discard(pod.metadata.name)


async def place(trace: Trace, server: str | None) -> tuple[dict[str, PodStatus], dict[str, str]]:
    """Each pod's status as the server has stored it, and the node that its Bind named."""
    async with podyard.AsyncClient(server) as client:
        first_node = await anext(client.list_nodes(), None)
        first_pod = await anext(client.list_pods(), None)
        if first_node or first_pod:
            raise podyard.FailedPrecondition(
                f"the server at {client.server} has nodes or pods; start one with an empty database"
            )
        await client.register_nodes(
            podyard.node(name, pods=size.pods, resources=size.quantities())
            for name, size in trace.nodes.items()
        )
        agent = Recorder(list(trace.nodes), client.server)
        tasks = [asyncio.create_task(agent.run()), asyncio.create_task(submit(client, trace.pods))]
        try:
            await next(asyncio.as_completed(tasks))  # The agent ends first only if it fails.
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        return {pod.metadata.name: pod.status async for pod in client.list_pods()}, agent.streamed


def check(trace: Trace, statuses: dict[str, PodStatus], streamed: dict[str, str]) -> list[str]:
    """What is wrong with the outcome; empty if nothing."""
    faults = []
    free = dict(trace.nodes)
    parked = {}
    for name, size in trace.pods.items():
        status = statuses.get(name, PodStatus())
        node = status.node_name
        if streamed.get(name, "") != node:
            sent = streamed.get(name, "no node")
            faults.append(f"{name} is bound to {node or 'no node'}, but was streamed to {sent}")
        if node in free:
            free[node] = Size(*(has - takes for has, takes in zip(free[node], size, strict=True)))
        elif status.queue == SCHEDULING_QUEUE_UNSCHEDULABLE:
            parked[name] = status.message
        else:
            faults.append(f"{name} is neither bound to a node of the trace nor parked")
    faults += [f"{node} is overcommitted" for node, left in free.items() if min(left) < 0]

    @cache
    def shortages(size: Size) -> tuple[bool, Counter[str], Counter[str]]:
        """Whether the size fits now; and how many nodes lack what, when empty and now."""
        empty = Counter(why for room in trace.nodes.values() for why in lacks(room, size))
        now = [lacks(room, size) for room in free.values()]
        return not all(now), empty, Counter(why for whys in now for why in whys)

    for name, message in parked.items():
        fits, least, most = shortages(trace.pods[name])
        if fits:
            faults.append(f"{name} is parked, but fits on a node")
        elif not is_true(message, len(free), least, most):
            faults.append(f"{name} has a false reason: {message!r}")
    return faults


def lacks(room: Size, size: Size) -> list[str]:
    return [why for why, has, needs in zip(REASONS, room, size, strict=True) if needs > max(has, 0)]


def is_true(message: str, nodes: int, least: Counter[str], most: Counter[str]) -> bool:
    """A reason dates from the pod's try, and binds only add to the nodes that are short.

    So each count lies between the empty cluster's and the final one's, and together they account
    for every node.
    """
    match = re.match(
        rf"0/{nodes} nodes are available: ((?:\d+ [^,]+?, )*\d+ [^,]+?)\.( |$)", message
    )
    if not match:
        return False
    parts = (part.split(" ", 1) for part in match[1].split(", "))
    counts = Counter({why: int(count) for count, why in parts})
    return least <= counts <= most and counts.total() >= nodes


def summary(trace: Trace, statuses: dict[str, PodStatus]) -> str:
    bound = [size for name, size in trace.pods.items() if statuses[name].node_name]
    parked = [status.message for status in statuses.values() if not status.node_name]
    used, offered = (sum(size.gpus for size in sizes) for sizes in (bound, trace.nodes.values()))
    lines = [
        f"{len(bound):,} pods are bound and were streamed; they hold {used:,} of {offered:,} GPUs.",
        f"{len(parked):,} are parked, fit on no node, and have a true reason.",
        *(f"    The last: {message}" for message in parked[-1:]),
        "No node is overcommitted.",
    ]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--server", help="default: PODYARD_SERVER, or 127.0.0.1:7451")
    parser.add_argument("--timeout", type=float, default=300, help="seconds (default: 300)")
    args = parser.parse_args()
    try:
        trace = read_trace(args.folder)
    except KeyError as error:
        sys.exit(f"openb: cannot read the trace: a file lacks the column {error}")
    except (OSError, ValueError) as error:
        sys.exit(f"openb: cannot read the trace: {error}")
    start = time.monotonic()
    try:
        statuses, streamed = asyncio.run(asyncio.wait_for(place(trace, args.server), args.timeout))
    except podyard.PodyardError as error:
        sys.exit(f"openb: {error}")
    except TimeoutError:
        sys.exit(f"openb: after {args.timeout:g} s, some pods are neither streamed nor parked")
    seconds = time.monotonic() - start
    print(f"Loaded {len(trace.nodes):,} nodes and {len(trace.pods):,} pods in {seconds:.1f} s.")
    if faults := check(trace, statuses, streamed):
        sys.exit("\n".join([f"openb: {len(faults):,} faults, first:", *faults[:10]]))
    print(summary(trace, statuses))


if __name__ == "__main__":
    main()
