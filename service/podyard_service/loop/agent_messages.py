"""Binds and Evicts, gathered for each stream while their commit is still to come."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from podyard.v1 import agent_service_pb2 as agent
from podyard.v1 import pod_pb2
from podyard.v1.volumes_pb2 import PersistentVolume, PersistentVolumeClaim
from podyard_service.engine.model.changes import Evict
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.objects import Objects
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.template import LARGE_TEMPLATE_BYTES
from podyard_service.loop.agent_stream import AgentStream, SharedParts
from podyard_service.loop.rows import fill_eviction
from podyard_service.loop.wire_format import message_field
from podyard_storage.records import Position

# gRPC clients refuse messages over 4 MiB by default, so batches close at about this size.
MESSAGE_BYTES = 2**20

_EVICT_BYTES = 512
_BINDS_FIELD = agent.Decisions.BINDS_FIELD_NUMBER
_POD_FIELD = agent.Bind.POD_FIELD_NUMBER


@dataclass(slots=True)
class _Batch:
    """The decisions that go into one message."""

    binds: list[bytes] = field(default_factory=list)  # each serialised as a field of Decisions
    shared: list[SharedParts] = field(default_factory=list)  # what those still lack
    others: agent.Decisions = field(default_factory=agent.Decisions)  # all but the Binds
    size: int = 0

    def encode(self, position: Position) -> bytes:
        """The SubscribeResponse, serialised."""
        self.others.position.term = position.term
        self.others.position.revision = position.revision
        decisions = b"".join([*self.binds, self.others.SerializeToString()])
        return message_field(agent.SubscribeResponse.DECISIONS_FIELD_NUMBER, decisions)


class AgentMessages:
    """The Binds and Evicts of one commit, or of one welcome, in messages for each stream.

    `Journal` fills it before the commit, and `StepRunner` calls `send` after. Decisions for a node
    with no stream are dropped: a new stream starts from the whole state.

    Invariants:
    - Nothing reaches a stream before `send`, which alone needs the event loop's thread.
    - A message passes MESSAGE_BYTES, by estimate, only if it holds a single decision.
    """

    def __init__(
        self,
        streams: Mapping[str, AgentStream],
        retired: Mapping[str, AgentStream],
        objects: Objects,
    ) -> None:
        """`retired` holds the streams of nodes that this commit deletes."""
        self._streams = streams
        self._retired = retired
        self._objects = objects
        self._batches: dict[AgentStream, list[_Batch]] = {}
        self._gangs: dict[Job, bytes] = {}

    def bind(self, pod: Pod, data: bytes, template: bytes = b"") -> None:
        """Add a Bind of the pod's last attempt.

        `data` is the pod's message, serialised, and `template` is given if that lacks it.
        """
        attempt = pod.attempts[-1]
        if not (stream := self._streams.get(attempt.node_name)):
            return
        job = pod.shape.job
        gang = self._membership(job) if job and job.is_gang else b""
        later_gang = b""
        if template or len(gang) > LARGE_TEMPLATE_BYTES:
            gang, later_gang = b"", gang
        if job or pod.shape.family.claims:
            fields = self._bind_without_pod(pod, gang).SerializeToString()
        else:
            fields = _plain_bind(attempt.number)
        bind = message_field(_BINDS_FIELD, message_field(_POD_FIELD, data) + fields)
        batch = self._batch(stream, len(bind) + len(template) + len(later_gang))
        if template or later_gang:
            batch.shared.append(SharedParts(len(batch.binds), template, later_gang))
        batch.binds.append(bind)

    def _bind_without_pod(self, pod: Pod, gang: bytes) -> agent.Bind:
        bind = agent.Bind()
        bind.attempt = pod.attempts[-1].number
        if job := pod.shape.job:
            bind.job_number = number = job.status.number
            bind.task_number = number + (job.position_of(pod.index) if job.is_array else 0)
            bind.task_count = job.size
            if job.is_gang:
                bind.gang.MergeFromString(gang)
                bind.gang.rank = pod.index
        if pod.shape.family.claims:
            bind.local_volumes.update(_local_volumes(pod, self._objects))
        return bind

    def _membership(self, job: Job) -> bytes:
        """The part of a Membership that all members of a gang share, serialised."""
        if job not in self._gangs:
            peers, names = [""] * job.size, [""] * job.size
            for pod in job.live_pods:
                if pod.node:
                    peers[pod.index], names[pod.index] = pod.node.address, pod.node.name
            self._gangs[job] = agent.Membership(
                size=job.size,
                min_size=job.min_members,
                peers=peers,
                node_names=names,
                rendezvous=job.status.rendezvous,
            ).SerializeToString()
        return self._gangs[job]

    def time_limit(self, pod: Pod) -> None:
        """Add the new time limit of a pod, if it is still bound."""
        if pod.node and (stream := self._streams.get(pod.node.name)):
            ref = agent.AttemptRef(uid=pod.uid, attempt=pod.attempts[-1].number)
            seconds = pod.shape.scheduling_class.time_limit
            self._batch(stream, _EVICT_BYTES).others.time_limits.add(attempt=ref, seconds=seconds)

    def evict(self, evict: Evict, now: float) -> None:
        """Add an Evict for the stream that serves the attempt's node, if there is one."""
        if stream := self._streams.get(evict.node_name) or self._retired.get(evict.node_name):
            self.evict_on(stream, evict, now)

    def evict_on(self, stream: AgentStream, evict: Evict, now: float) -> None:
        evicts = self._batch(stream, _EVICT_BYTES).others.evicts
        message = evicts.add(uid=evict.uid, attempt=evict.attempt)
        message.grace_seconds = max(0.0, evict.eviction.deadline - now)
        fill_eviction(message.eviction, evict.eviction)

    def send(self, position: Position) -> None:
        """Stamp the messages with a committed position, and put them in their streams' outboxes.

        `AgentService.subscribe` takes them from there, through `AgentStream.receive`.
        """
        for name, stream in self._retired.items():
            self._batch(stream, _EVICT_BYTES).others.removed_nodes.append(name)
        for stream, batches in self._batches.items():
            stream.send_all((batch.encode(position), batch.shared) for batch in batches)

    def _batch(self, stream: AgentStream, size: int) -> _Batch:
        """The stream's last batch, or a new one if that lacks room for `size` bytes."""
        batches = self._batches.setdefault(stream, [])
        if not batches or batches[-1].size + size > MESSAGE_BYTES:
            batches.append(_Batch())
        batches[-1].size += size
        return batches[-1]


@lru_cache(maxsize=64)
def _plain_bind(attempt: int) -> bytes:
    """The Bind of a pod with no job and no claim, serialised without the pod."""
    return agent.Bind(attempt=attempt).SerializeToString()


def _local_volumes(pod: Pod, objects: Objects) -> dict[str, str]:
    """The path of each local volume that one of the pod's claims is bound to, by the pod's name."""
    paths = {}
    for each in pod_pb2.Pod.FromString(pod.template.data).spec.volumes:
        name = each.persistent_volume_claim.claim_name
        claim = objects.get(PersistentVolumeClaim, name, pod.shape.namespace)
        volume = objects.get(PersistentVolume, claim.spec.volume_name) if claim else None
        if volume and volume.spec.HasField("local"):
            # A submitter writes its own claims, so only the volume's word for the binding counts.
            holder = volume.spec.claim_ref
            if (holder.namespace or "default", holder.name) == (pod.shape.namespace, name):
                paths[each.name] = volume.spec.local.path
    return paths
