"""Who a gang needs, where it lives, and where its members meet."""

from collections.abc import Iterable

from podyard_service.engine.model.job import Job
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.pod import Pod, SubQueue
from podyard_service.engine.model.selectors import Selector
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask
from podyard_service.engine.state.node_labels import nodes_matching

_FIRST_PORT = 29500  # torchrun's own default, and below the ports that systems hand out
_PORTS = 3000


def min_members_of(job: Job) -> list[Pod]:
    """The members that start a gang; none while too few can."""
    ready = (
        pod for pod in job.live_pods if pod.sub_queue and pod.sub_queue is not SubQueue.BACKOFF
    )
    core = sorted(ready, key=lambda pod: pod.index)[: job.min_members]
    return core if len(core) == job.min_members else []


def domain_of(job: Job, cluster: Cluster) -> Mask | None:
    """The nodes to which further members of a gang under way are confined."""
    if not job.gang_started or not (key := job.spec.gang.topology_key):
        return None
    return nodes_matching(cluster, Selector.exactly({key: job.status.rendezvous.domain}))


def settle_rendezvous(job: Job, node: Node, others: Iterable[Job]) -> None:
    """Several nodes may be one machine, so a port that any gang has is the last choice."""
    meetings = [each.status.rendezvous for each in others if each is not job]
    anywhere = {each.port for each in meetings}
    here = {each.port for each in meetings if each.address == node.address}
    here.update(port.number for pod in node.pods for port in pod.shape.family.ports)
    # Starting from its arrival gives the sockets of the last gang on a port time to close.
    ports = [_FIRST_PORT + (job.arrival + each) % _PORTS for each in range(_PORTS)]
    rendezvous = job.status.rendezvous
    rendezvous.port = min(ports, key=lambda port: (port in here, port in anywhere))
    rendezvous.address = node.address
    rendezvous.domain = node.labels.get(job.spec.gang.topology_key, "")
