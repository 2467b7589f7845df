"""The packing experiment of Weng et al., "Beware of Fragmentation", USENIX ATC 2023."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, count
from random import Random

from podyard.v1 import pod_pb2
from podyard.v1.node_pb2 import Node
from podyard_service.admission.pods import ParsedSpecs, template_of
from podyard_service.engine.errors import Invalid
from podyard_service.engine.model.charges import GPU, charge_of
from podyard_service.engine.model.objects import copied
from podyard_service.engine.model.pod import SubQueue
from podyard_service.engine.model.submissions import Submission
from podyard_service.engine.model.template import Template
from podyard_service.simulator.amounts import capacity_of, fractions
from podyard_service.simulator.errors import SimulationError
from podyard_service.simulator.openb import Size, TracePod
from podyard_service.simulator.variants import Variant

_MOST_PODS = 2_000_000
_POINTS = 200


@dataclass(frozen=True)
class Packing:
    """The results of the packing experiment for one profile."""

    profile: str
    allocated: dict[str, float]  # of capacity, by resource
    arrived: float  # GPU demand, of capacity
    pods: int
    placed: int
    curve: list[tuple[float, float]]  # GPU arrived and allocated, as the run goes on


def arrivals(pods: Sequence[TracePod], most_milli: float, rng: Random) -> list[TracePod]:
    """The pods shuffled, then uniform draws, until the next would take GPU demand past the most."""
    mean = sum(pod.size.gpu_milli for pod in pods) / len(pods)
    if not mean:
        raise SimulationError("--fill counts GPU demand, and no pod asks for a GPU")
    if most_milli / mean > _MOST_PODS:
        raise SimulationError(f"that takes more than {_MOST_PODS:,} pods; lower --fill")
    shuffled = list(pods)
    chosen = []
    demand = 0
    rng.shuffle(shuffled)
    for pod in chain(shuffled, (rng.choice(pods) for _ in count())):
        demand += pod.size.gpu_milli
        if demand > most_milli:
            break
        chosen.append(pod)
    return chosen


def pack(
    nodes: Sequence[Node],
    pods: Sequence[TracePod],
    variant: Variant,
    fill: float,
    seed: int,
    progress: Callable[[float], object] = lambda _: None,
) -> Packing:
    """Fill the nodes with pods until GPU demand reaches `fill` times their capacity.

    Each pod is submitted when its turn comes, and is cancelled if its one try fails.
    """
    engine = variant.engine(seed)
    engine.register_nodes([copied(node) for node in nodes], 0)
    capacity = capacity_of(engine.queries.nodes().values())
    if GPU not in capacity:
        raise SimulationError("--fill counts GPU demand, and no node has a GPU")
    templates = _templates(pods, variant.profile)
    arriving = arrivals(pods, round(fill * capacity[GPU], 6), Random(seed))
    used: Counter[str] = Counter()
    demand = placed = 0
    curve = [(0.0, 0.0)]
    stride = len(arriving) // _POINTS + 1
    for number, (_, size) in enumerate(arriving, 1):
        (pod,) = engine.submit_pods([Submission(templates[size], f"pod-{number}")], 0)
        engine.schedule(0)
        demand += size.gpu_milli
        if pod.node:
            placed += 1
            used.update(charge_of(pod.shape))
        elif pod.sub_queue is SubQueue.BACKOFF:
            raise SimulationError(f"{variant.label}: {pod.status_reason.message}")
        else:
            engine.stop_pod(pod, pod_pb2.CAUSE_CANCELLED, None, 0)
        engine.take_changes()
        if number % stride == 0 or number == len(arriving):
            curve.append((demand / capacity[GPU], used[GPU] / capacity[GPU]))
            progress(number / len(arriving))
    allocated = fractions(used, capacity)
    return Packing(variant.label, allocated, demand / capacity[GPU], len(arriving), placed, curve)


def _templates(pods: Sequence[TracePod], profile: str) -> dict[Size, Template]:
    templates = {}
    parsed_specs = ParsedSpecs()
    for row, size in pods:
        if size not in templates:
            message = size.message()
            message.spec.scheduler_name = profile
            try:
                templates[size] = template_of(message, "", parsed_specs)
            except Invalid as error:
                raise row.error(str(error)) from None
    return templates
