"""The client for asyncio, on which the blocking one is built."""

import asyncio
import math
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from podyard._builders import Quantity, quantities
from podyard._calls import Calls, Request, Response, Stubs
from podyard._connection import Connection
from podyard._selectors import Selector, label_selector
from podyard._stream import AsyncStream
from podyard.v1.agent_service_pb2 import ReportStatusRequest, ReportStatusResponse, StatusReport
from podyard.v1.meta_pb2 import Position
from podyard.v1.node_pb2 import Node, NodePatch
from podyard.v1.node_service_pb2 import (
    DeleteNodeRequest,
    DeleteNodeResponse,
    GetNodeRequest,
    ListNodesRequest,
    RegisterNodesRequest,
    RegisterNodesResponse,
    UpdateNodeRequest,
)
from podyard.v1.pod_pb2 import Pod, SchedulingQueue
from podyard.v1.pod_service_pb2 import (
    CancelPodsRequest,
    CancelPodsResponse,
    DeletePodsRequest,
    DeletePodsResponse,
    GetPodRequest,
    ListPodsRequest,
    PodRef,
    PodTargets,
    ReadLogsRequest,
    ReadLogsResponse,
    SubmitPodsRequest,
    SubmitPodsResponse,
)
from podyard.v1.watch_service_pb2 import Event, WatchRequest

if TYPE_CHECKING:
    from grpc.aio import UnaryUnaryMultiCallable


def finished(pod: Pod) -> bool:
    """Whether the pod has ended for good."""
    return pod.status.phase in ("Succeeded", "Failed")


class AsyncClient:
    """A client for one event loop. It connects on first use.

    `server` defaults to PODYARD_SERVER, then 127.0.0.1:7451. `token` defaults to PODYARD_TOKEN,
    then the file `token` in PODYARD_HOME. A call raises Unavailable once it has had no answer for
    `timeout` seconds, retries included. An open stream outlasts any outage.
    """

    def __init__(
        self, server: str | None = None, *, token: str | None = None, timeout: float = 30.0
    ) -> None:
        self._calls = Calls(Connection(server, token), timeout)
        self._starting_watches: set[asyncio.Task[Any]] = set()

    @property
    def server(self) -> str:
        """The server's address."""
        return self._calls.connection.server

    async def close(self) -> None:
        """Disconnect. Calls that are under way or come later raise PodyardError."""
        await self._calls.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def submit(
        self, pods: Iterable[Pod], *, request_id: str | None = None
    ) -> SubmitPodsResponse:
        """Submit all the pods or none. A `request_id` of your own makes your retries safe too."""
        request = SubmitPodsRequest(pods=pods, request_id=request_id or _new_id())
        return await self._change(lambda stubs: stubs.pods.SubmitPods, request)

    async def get_pod(self, name: str, *, namespace: str = "default") -> Pod:
        """The pod as it is now."""
        request = GetPodRequest(namespace=namespace, name=name)
        return (await self._calls.unary(lambda stubs: stubs.pods.GetPod, request)).pod

    def list_pods(
        self,
        *,
        namespace: str = "",
        selector: Selector | None = None,
        phases: Iterable[str] = (),
        queues: "Iterable[SchedulingQueue.ValueType]" = (),
        node_name: str = "",
    ) -> AsyncStream[Pod]:
        """The pods that pass every filter, in order of arrival; by default of all namespaces."""
        request = ListPodsRequest(
            namespace=namespace,
            selector=label_selector(selector),
            phases=_words(phases),
            queues=queues,
            node_name=node_name,
        )
        return AsyncStream(
            self._calls.pages(lambda stubs: stubs.pods.ListPods, request, lambda page: page.pods)
        )

    async def cancel(
        self,
        *pods: str | PodRef,
        selector: Selector | None = None,
        namespace: str = "default",
        grace_period: float | None = None,
    ) -> CancelPodsResponse:
        """End the named or the selected pods and keep their records. It does not wait for them."""
        request = CancelPodsRequest(
            targets=_targets(pods, selector, namespace),
            grace_period_seconds=_whole_seconds(grace_period),
            request_id=_new_id(),
        )
        return await self._change(lambda stubs: stubs.pods.CancelPods, request)

    async def delete(
        self,
        *pods: str | PodRef,
        selector: Selector | None = None,
        namespace: str = "default",
        grace_period: float | None = None,
    ) -> DeletePodsResponse:
        """End pods as `cancel` does, and have each record removed once its pod has stopped."""
        request = DeletePodsRequest(
            targets=_targets(pods, selector, namespace),
            grace_period_seconds=_whole_seconds(grace_period),
            request_id=_new_id(),
        )
        return await self._change(lambda stubs: stubs.pods.DeletePods, request)

    async def wait(
        self,
        pod: str | PodRef,
        *,
        namespace: str = "default",
        until: Callable[[Pod], bool] = finished,
        timeout: float | None = None,
    ) -> Pod:
        """The pod's first state, from now on, for which `until` is true.

        Raises NotFound if the pod is deleted first, and TimeoutError after `timeout` seconds.
        """
        ref = _ref(pod, namespace)
        loop = asyncio.get_running_loop()
        deadline = None if timeout is None else loop.time() + timeout
        states = self.follow(ref)
        try:
            # The present state is read even with a timeout of zero.
            state = await anext(states)
            while not until(state):
                try:
                    async with asyncio.timeout_at(deadline):
                        state = await anext(states)
                except TimeoutError:
                    why = f": {state.status.message}" if state.status.message else ""
                    raise TimeoutError(
                        f"pod {ref.namespace}/{ref.name} is still {state.status.phase} "
                        f"after {timeout:g} s{why}"
                    ) from None
            return state
        finally:
            await states.aclose()

    def follow(self, pod: str | PodRef, *, namespace: str = "default") -> AsyncStream[Pod]:
        """The pod as it is now, then after each change. Raises NotFound once it is gone."""
        return self._before_changes(AsyncStream(self._calls.states(_ref(pod, namespace))))

    def watch(
        self,
        *,
        after: Position | None = None,
        kinds: Iterable[str] = ("Pod",),
        namespace: str = "",
        names: Iterable[str] = (),
        selector: Selector | None = None,
        node_name: str = "",
    ) -> AsyncStream[Event]:
        """Every change after a position, or from now: in order, with no gap and no repeat.

        Raises OutOfRange if the server's history does not reach back far enough.
        """
        request = WatchRequest(
            after=after,
            kinds=_words(kinds),
            namespace=namespace,
            names=_words(names),
            selector=label_selector(selector),
            node_name=node_name,
        )
        return self._before_changes(AsyncStream(self._calls.events(request)))

    def logs(
        self,
        pod: str | PodRef,
        *,
        namespace: str = "default",
        attempt: int = 0,
        offset: int = 0,
        follow: bool = False,
    ) -> AsyncStream[ReadLogsResponse]:
        """The output of an attempt, by default the latest: so far, or with `follow` to its end."""
        request = ReadLogsRequest(
            pod=_ref(pod, namespace), attempt=attempt, offset=offset, follow=follow
        )
        return AsyncStream(self._calls.output(request))

    async def register_nodes(self, nodes: Iterable[Node]) -> RegisterNodesResponse:
        """Add nodes or replace their descriptions, all or none."""
        request = RegisterNodesRequest(nodes=nodes)
        return await self._change(lambda stubs: stubs.nodes.RegisterNodes, request)

    async def update_node(
        self,
        name: str,
        *,
        set_labels: Mapping[str, str] | None = None,
        remove_labels: Iterable[str] = (),
        set_allocatable: Mapping[str, Quantity] | None = None,
    ) -> Node:
        """Change a node, in a way that outlasts its next registration."""
        patch = NodePatch(
            set_labels=set_labels,
            remove_labels=_words(remove_labels),
            set_allocatable=quantities(set_allocatable),
        )
        request = UpdateNodeRequest(name=name, patch=patch)
        return (await self._change(lambda stubs: stubs.nodes.UpdateNode, request)).node

    async def get_node(self, name: str) -> Node:
        """The node as it is now."""
        request = GetNodeRequest(name=name)
        return (await self._calls.unary(lambda stubs: stubs.nodes.GetNode, request)).node

    def list_nodes(self, *, selector: Selector | None = None) -> AsyncStream[Node]:
        """The nodes, by name."""
        request = ListNodesRequest(selector=label_selector(selector))
        return AsyncStream(
            self._calls.pages(lambda stubs: stubs.nodes.ListNodes, request, lambda page: page.nodes)
        )

    async def delete_node(self, name: str, *, force: bool = False) -> DeleteNodeResponse:
        """Remove a node. If pods are bound to it this takes `force`, and they are requeued."""
        request = DeleteNodeRequest(name=name, force=force, request_id=_new_id())
        return await self._change(lambda stubs: stubs.nodes.DeleteNode, request)

    async def report_status(self, reports: Iterable[StatusReport]) -> ReportStatusResponse:
        """Say what became of attempts on nodes that have no agent."""
        request = ReportStatusRequest(reports=reports)
        return await self._change(lambda stubs: stubs.agents.ReportStatus, request)

    def _before_changes(self, stream: AsyncStream[Response]) -> AsyncStream[Response]:
        """Hold this client's changes back until the stream has its starting point."""
        if (start := stream._fetch) is not None:
            self._starting_watches.add(start)
            start.add_done_callback(self._starting_watches.discard)
        return stream

    async def _change(
        self,
        method: "Callable[[Stubs], UnaryUnaryMultiCallable[Request, Response]]",
        request: Request,
    ) -> Response:
        if self._starting_watches:
            await asyncio.wait(self._starting_watches)
        return await self._calls.unary(method, request)


def _new_id() -> str:
    return uuid.uuid4().hex


def _words(words: Iterable[str]) -> Iterable[str]:
    """A lone string counts as one word, not as its letters."""
    return [words] if isinstance(words, str) else words


def _whole_seconds(seconds: float | None) -> int | None:
    return None if seconds is None else math.ceil(seconds)


def _ref(pod: str | PodRef, namespace: str) -> PodRef:
    ref = PodRef(name=pod) if isinstance(pod, str) else pod
    return PodRef(namespace=ref.namespace or namespace or "default", name=ref.name, uid=ref.uid)


def _targets(pods: Iterable[str | PodRef], selector: Selector | None, namespace: str) -> PodTargets:
    return PodTargets(
        pods=[_ref(pod, namespace) for pod in pods],
        selector=label_selector(selector),
        namespace=namespace,
    )
