"""Which stream serves which node, and what a new stream is told first."""

from collections.abc import Collection, Iterable

from podyard._internal.release import FEATURES
from podyard.v1 import agent_service_pb2 as agent
from podyard.v1 import meta_pb2, pod_pb2
from podyard_service.engine.core import Engine
from podyard_service.engine.errors import AlreadyExists, NotFound, RequestError
from podyard_service.engine.model.changes import Evict
from podyard_service.engine.model.pod import Eviction
from podyard_service.engine.model.template import DEFAULT_GRACE_SECONDS, LARGE_TEMPLATE_BYTES
from podyard_service.loop.agent_messages import AgentMessages
from podyard_service.loop.agent_stream import AgentStream
from podyard_service.loop.errors import Replaced, Unavailable
from podyard_service.loop.node_leases import NodeLeases
from podyard_service.loop.rows import encode_pod, to_row
from podyard_storage.records import Position

Held = Collection[tuple[str, int]]  # the uid and number of each attempt that an agent has


class AgentStreams:
    """The open streams of agents, by the nodes that they serve.

    A stream claims its nodes in the step that applies its Hello, and serves them from its welcome,
    which follows that step's commit. The methods belong to the event loop's thread, except for
    `whole_state` and `messages`.

    Invariants:
    - At most one stream claims a node, and a stream's `node_names` are exactly its claims.
    - A stream in `serving` also has the claim, and got the whole state before any other decision.
    """

    def __init__(self, lease_seconds: float) -> None:
        self.leases = NodeLeases(lease_seconds)
        # These three are by node name.
        self.serving: dict[str, AgentStream] = {}  # they get each commit's decisions
        self._claims: dict[str, AgentStream] = {}  # also those whose Hello is being committed
        self._retired: dict[str, AgentStream] = {}  # of the nodes that this step deletes
        self._streams: set[AgentStream] = set()

    def check_free(
        self, engine: Engine, stream: AgentStream, names: Iterable[str], now: float
    ) -> None:
        """Raise if another instance has one of the nodes, or may still be running pods on it."""
        for name in names:
            holder = self._claims.get(name)
            if holder and holder.instance != stream.instance:
                raise AlreadyExists(
                    f"node {name} is served by another agent; stop that one or use another name"
                )
            if holder and 0 < stream.sequence < holder.sequence:
                raise Unavailable("the agent has a newer stream")
            node = engine.queries.nodes().get(name)
            if node and node.pods and node.agent_instance not in ("", stream.instance):
                left = self.leases.seconds_left(name) + engine.queries.lease_margin()
                if node.silent_since is not None:
                    left = max(left, node.silent_since + engine.queries.lease_margin() - now)
                if left > 0:
                    raise Unavailable(
                        f"node {name} holds pods under another agent's lease for {left:.0f} s more"
                    )

    def claim(self, stream: AgentStream, names: Collection[str]) -> None:
        """Give nodes to a stream that has passed `check_free`, and drop their earlier streams."""
        for holder in {self._claims[name] for name in names if name in self._claims} - {stream}:
            self.drop(holder, Replaced("the agent has opened a newer stream"))
        if not stream.closed:
            stream.node_names = set(names)
            self._claims.update(dict.fromkeys(names, stream))
            self._streams.add(stream)
            for name in names:
                self.leases.served(name)

    def welcome(self, stream: AgentStream, state: AgentMessages, at: Position) -> None:
        """Send the `whole_state` as it is at `at`, and from then on each commit's decisions."""
        if stream.closed:
            return
        position = meta_pb2.Position(term=at.term, revision=at.revision)
        greeting = agent.Welcome(
            position=position,
            heartbeat_seconds=self.leases.heartbeat,
            lease_seconds=self.leases.seconds,
            features=sorted(FEATURES),
        )
        stream.send(agent.SubscribeResponse(welcome=greeting))
        self.serving.update(dict.fromkeys(stream.node_names, stream))
        state.send(at)

    @staticmethod
    def whole_state(
        engine: Engine, stream: AgentStream, held: Held, gone: Iterable[str], now: float
    ) -> AgentMessages:
        """All that a new stream's agent must run or stop. The engine must be as committed.

        `gone` names the nodes that were deleted while the agent was away.
        """
        names = stream.node_names
        messages = AgentMessages(
            dict.fromkeys(names, stream), dict.fromkeys(gone, stream), engine.queries.objects()
        )
        unwanted = set(held)
        for name in names:
            for pod in engine.queries.nodes()[name].pods:
                attempt = pod.attempts[-1]
                unwanted.discard((pod.uid, attempt.number))
                # An attempt that is to stop is not started first; the agent reports it as ended.
                if attempt.eviction:
                    messages.evict(Evict(name, pod.uid, attempt.number, attempt.eviction), now)
                    continue
                inline, shared = pod.template.data, b""
                if len(inline) > LARGE_TEMPLATE_BYTES:  # it is merged in as the Bind is sent
                    inline, shared = b"", pod.template.data
                messages.bind(pod, encode_pod(to_row(pod), inline), shared)
        reason = "the server no longer counts this attempt"
        eviction = Eviction(pod_pb2.CAUSE_SUPERSEDED, reason, now + DEFAULT_GRACE_SECONDS)
        for uid, number in unwanted:
            other = engine.queries.pod_with_uid(uid)
            same = other and other.node and other.node.agent_instance == stream.instance
            if other and same and other.attempts[-1].number == number:
                continue  # it runs on a node that another of the agent's streams serves
            messages.evict_on(stream, Evict("", uid, number, eviction), now)
        return messages

    def retire(self, name: str) -> None:
        """Take a node that this step deletes from its stream. The commit tells the agent."""
        self.leases.served(name)
        served = self.serving.pop(name, None)
        if stream := self._claims.pop(name, None):
            stream.node_names.discard(name)
            if served:
                self._retired[name] = stream
            else:
                self.drop(stream, NotFound(f"node {name} was deleted"))

    def messages(self, engine: Engine) -> AgentMessages:
        """An empty batch for the step that is about to be committed."""
        retired = self._retired
        self._retired = {}
        return AgentMessages(self.serving, retired, engine.queries.objects())

    def lag(self) -> float:
        """The lag of the slowest stream, in seconds."""
        return max((stream.lag() for stream in self._streams), default=0.0)

    def drop(self, stream: AgentStream, reason: RequestError) -> None:
        """Close a stream. Its nodes' leases run from when the agent was last heard."""
        stream.close(reason)
        self._streams.discard(stream)
        for name in stream.node_names:
            del self._claims[name]
            self.serving.pop(name, None)
            self.leases.unserved(name, stream.heard)
        stream.node_names = set()

    def drop_all(self, reason: RequestError) -> None:
        self._retired.clear()
        for stream in list(self._streams):
            self.drop(stream, reason)
