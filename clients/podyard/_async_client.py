"""The client for asyncio, on which the blocking one is built."""

import asyncio
import math
import uuid
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self, cast

from podyard._builders import Quantity, quantities, timestamp
from podyard._calls import Calls, Request, Response, Work
from podyard._connection import Connection
from podyard._errors import InvalidArgument
from podyard._exec import AsyncExecStream
from podyard._internal.backoff import Backoff
from podyard._internal.kinds import ApiObject, unwrapped, wrapped
from podyard._internal.selectors import Selector, label_selector
from podyard._internal.taints import taint_changes, taint_list, toleration_list
from podyard._internal.tls import File, find_tls
from podyard._objects import ApiObjectT, kind_name
from podyard._route import Stubs
from podyard._stream import AsyncStream
from podyard.v1.agent_service_pb2 import ReportStatusRequest, ReportStatusResponse, StatusReport
from podyard.v1.constraints_pb2 import Toleration
from podyard.v1.exec_pb2 import Attach, ExecCommand, ExecTarget, WindowSize
from podyard.v1.exec_service_pb2 import ExecRequest, MeasurePodsRequest, SignalPodRequest
from podyard.v1.explanation_pb2 import Explanation
from podyard.v1.job_pb2 import Job
from podyard.v1.job_service_pb2 import (
    CancelJobRequest,
    CancelJobResponse,
    DeleteJobRequest,
    DeleteJobResponse,
    ExplainJobRequest,
    GetUsageRequest,
    JobRef,
    ListJobsRequest,
    SubmitJobsRequest,
    SubmitJobsResponse,
    UpdateJobRequest,
    Usage,
)
from podyard.v1.meta_pb2 import Position
from podyard.v1.node_pb2 import (
    ContainerImage,
    ContainerImages,
    Node,
    NodeCondition,
    NodePatch,
    Outage,
    Taint,
)
from podyard.v1.node_service_pb2 import (
    DeleteNodeRequest,
    DeleteNodeResponse,
    DrainNodeRequest,
    DrainNodeResponse,
    GetNodeRequest,
    ListNodesRequest,
    RegisterNodesRequest,
    RegisterNodesResponse,
    UpdateNodeRequest,
)
from podyard.v1.object_service_pb2 import (
    ApplyObjectsRequest,
    ApplyObjectsResponse,
    DeleteObjectRequest,
    GetObjectRequest,
    ListObjectsRequest,
    ObjectRef,
)
from podyard.v1.objects_pb2 import Object
from podyard.v1.pod_pb2 import Measurement, Pod, SchedulingQueue
from podyard.v1.pod_service_pb2 import (
    CancelPodsRequest,
    CancelPodsResponse,
    DeletePodsRequest,
    DeletePodsResponse,
    Demand,
    ExplainPodRequest,
    GetDemandRequest,
    GetPodRequest,
    ListPodsRequest,
    PodRef,
    PodTargets,
    ReadLogsRequest,
    ReadLogsResponse,
    SubmitPodsRequest,
    SubmitPodsResponse,
    Tolerations,
    UpdatePodRequest,
)
from podyard.v1.server_service_pb2 import GetServerInfoResponse
from podyard.v1.token_service_pb2 import (
    CreateTokenRequest,
    CreateTokenResponse,
    ListTokensRequest,
    RevokeTokenRequest,
    Role,
    Token,
)
from podyard.v1.watch_service_pb2 import Event, WatchRequest

if TYPE_CHECKING:
    from grpc.aio import UnaryUnaryMultiCallable


def finished(pod: Pod | Job) -> bool:
    """Whether the pod or job has ended for good."""
    return pod.status.phase in ("Succeeded", "Failed")


class AsyncClient:
    """A client for one event loop. It connects on first use.

    `server` is one address or those of several replicas; by default PODYARD_SERVER, then
    127.0.0.1:7451. `token` defaults to PODYARD_TOKEN, then the file `token` in PODYARD_HOME.
    `ca_file` turns TLS on ("system" trusts the system's CAs), and `cert_file` with `key_file` is
    the client's certificate; by default PODYARD_CA_FILE, PODYARD_CERT_FILE and PODYARD_KEY_FILE.

    A call raises Unavailable once it has had no answer for `timeout` seconds, retries included. An
    open stream outlasts any outage.

    Invariants:
    - A change to pods, jobs, nodes or objects is held back until the watches that this client is
      opening have their starting points, so they see the change.
    """

    def __init__(
        self,
        server: str | Iterable[str] | None = None,
        *,
        token: str | None = None,
        timeout: float = 30.0,
        ca_file: File | None = None,
        cert_file: File | None = None,
        key_file: File | None = None,
    ) -> None:
        tls = find_tls(ca_file, cert_file, key_file)
        self._calls = Calls(Connection(server, token, tls), timeout)
        self._starting_watches: set[asyncio.Task[Any]] = set()

    @property
    def server(self) -> str:
        """The server's address, or the servers' with commas between them."""
        return self._calls.connection.server

    async def close(self) -> None:
        """Disconnect. Calls that are under way or come later raise PodyardError."""
        await self._calls.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def server_info(self) -> GetServerInfoResponse:
        """The version and the features of the server that the client uses now, and its leader."""
        return await self._calls.server_info()

    async def submit(
        self, pods: Iterable[Pod], *, request_id: str | None = None, dry_run: bool = False
    ) -> SubmitPodsResponse:
        """Submit all the pods or none. A `request_id` of your own makes your retries safe too.

        A dry run stores nothing, and its answer's `placements` say what would become of each pod.
        """
        request = SubmitPodsRequest(pods=pods, request_id=request_id or _new_id(), dry_run=dry_run)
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
        job_name: str = "",
    ) -> AsyncStream[Pod]:
        """The pods that pass every filter, in order of arrival; by default of all namespaces."""
        request = ListPodsRequest(
            namespace=namespace,
            selector=label_selector(selector),
            phases=_words(phases),
            queues=queues,
            node_name=node_name,
            job_name=job_name,
        )
        return AsyncStream(
            self._calls.pages(lambda stubs: stubs.pods.ListPods, request, lambda page: page.pods)
        )

    async def update_pod(
        self,
        pod: str | PodRef,
        *,
        namespace: str = "default",
        priority: int | None = None,
        priority_class: str | None = None,
        tolerations: Iterable[Toleration | str] | None = None,
    ) -> None:
        """Replace a waiting pod's priority or its class, or all its tolerations."""
        if priority is not None and priority_class is not None:
            raise InvalidArgument("give a priority or a priority_class, not both")
        request = UpdatePodRequest(pod=_ref(pod, namespace), request_id=_new_id())
        if priority is not None:
            request.priority = priority
        if priority_class is not None:
            request.priority_class_name = priority_class
        if tolerations is not None:
            request.tolerations.CopyFrom(Tolerations(items=toleration_list(tolerations)))
        await self._change(lambda stubs: stubs.pods.UpdatePod, request)

    async def explain(
        self,
        pod: str | PodRef | Pod,
        *,
        namespace: str = "default",
        node_names: Iterable[str] = (),
        max_nodes: int | None = None,
        skip_nodes: int = 0,
    ) -> Explanation:
        """How each node fares for a known pod, or for a Pod that is not submitted.

        All nodes take part in the decision. The last three arguments only shorten the list.
        """
        request = ExplainPodRequest(node_names=_words(node_names), skip_nodes=skip_nodes)
        if isinstance(pod, Pod):
            request.pod.CopyFrom(pod)
            request.pod.metadata.namespace = pod.metadata.namespace or namespace
        else:
            request.ref.CopyFrom(_ref(pod, namespace))
        return await self._calls.explanation(request, max_nodes)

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
        return await _first(self.follow(pod, namespace=namespace), until, timeout)

    def follow(self, pod: str | PodRef, *, namespace: str = "default") -> AsyncStream[Pod]:
        """The pod as it is now, then after each change. Raises NotFound once it is gone."""
        return self._before_changes(AsyncStream(self._calls.pod_states(_ref(pod, namespace))))

    def watch(
        self,
        *,
        after: Position | None = None,
        kinds: Iterable[str] = ("Pod",),
        namespace: str = "",
        names: Iterable[str] = (),
        selector: Selector | None = None,
        node_name: str = "",
        job_name: str = "",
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
            job_name=job_name,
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

    async def exec(
        self,
        pod: str | PodRef,
        command: Iterable[str],
        *,
        namespace: str = "default",
        container: str = "",
        terminal: tuple[int, int] | None = None,
        term: str = "",
    ) -> AsyncExecStream:
        """Run a command in a running pod. With `terminal`, as rows and columns, it gets one."""
        if isinstance(command, str):
            raise TypeError('command is a list of words, such as ["sh", "-c", "echo hi"]')
        stated = ExecCommand(argv=command, container=container, tty=bool(terminal), term=term)
        target = ExecTarget(command=stated, window_size=_window_size(terminal))
        return await self._calls.exec(ExecRequest(pod=_ref(pod, namespace), target=target))

    async def attach(
        self,
        pod: str | PodRef,
        *,
        namespace: str = "default",
        terminal: tuple[int, int] | None = None,
    ) -> AsyncExecStream:
        """Take the standard streams of an interactive pod that runs."""
        target = ExecTarget(attach=Attach(), window_size=_window_size(terminal))
        return await self._calls.exec(ExecRequest(pod=_ref(pod, namespace), target=target))

    async def connect(
        self, pod: str | PodRef, port: int, *, namespace: str = "default"
    ) -> AsyncExecStream:
        """Open a TCP connection to a port on which a running pod listens."""
        target = ExecTarget(port=port)
        return await self._calls.exec(ExecRequest(pod=_ref(pod, namespace), target=target))

    async def signal(
        self, pod: str | PodRef, name: str, *, namespace: str = "default", to_group: bool = False
    ) -> None:
        """Send a signal, such as "USR1", to the first process of each of a pod's containers."""
        request = SignalPodRequest(pod=_ref(pod, namespace), signal=name, to_group=to_group)
        await self._calls.unary(lambda stubs: stubs.execs.SignalPod, request)

    async def measure(
        self, pods: Iterable[str | PodRef], *, namespace: str = "default"
    ) -> list[Measurement]:
        """What up to 10,000 pods use now, by uid. Those that are not measured are left out."""
        request = MeasurePodsRequest(pods=[_ref(each, namespace) for each in pods])
        response = await self._calls.unary(lambda stubs: stubs.execs.MeasurePods, request)
        return list(response.measurements)

    async def demand(self, *, namespace: str = "") -> list[Demand]:
        """For autoscalers: the work that waits for lack of nodes, by shape, at one moment."""
        return await self._calls.demand(GetDemandRequest(namespace=namespace))

    async def submit_jobs(
        self, jobs: Iterable[Job], *, request_id: str | None = None, dry_run: bool = False
    ) -> SubmitJobsResponse:
        """Submit all the jobs or none, as `submit` does pods. A dry run only checks them."""
        request = SubmitJobsRequest(jobs=jobs, request_id=request_id or _new_id(), dry_run=dry_run)
        return await self._change(lambda stubs: stubs.jobs.SubmitJobs, request)

    async def get_job(self, job: str | JobRef, *, namespace: str = "default") -> Job:
        """The job as it is now. Only this gives its place in line and its estimated start."""
        return (await self._calls.find_job(_job_ref(job, namespace)))[0]

    def list_jobs(
        self, *, namespace: str = "", selector: Selector | None = None, phases: Iterable[str] = ()
    ) -> AsyncStream[Job]:
        """The jobs that pass every filter, by namespace and name; by default of all namespaces."""
        request = ListJobsRequest(
            namespace=namespace, selector=label_selector(selector), phases=_words(phases)
        )
        return AsyncStream(
            self._calls.pages(lambda stubs: stubs.jobs.ListJobs, request, lambda page: page.jobs)
        )

    async def update_job(
        self,
        job: str | JobRef,
        *,
        namespace: str = "default",
        held: bool | None = None,
        priority: int | None = None,
        priority_class: str | None = None,
        parallelism: int | None = None,
        replicas: int | None = None,
    ) -> None:
        """Hold, release, reprioritise or scale a job that has not ended."""
        if priority is not None and priority_class is not None:
            raise InvalidArgument("give a priority or a priority_class, not both")
        request = UpdateJobRequest(
            job=_job_ref(job, namespace),
            held=held,
            parallelism=parallelism,
            replicas=replicas,
            request_id=_new_id(),
        )
        if priority is not None:
            request.priority = priority
        if priority_class is not None:
            request.priority_class_name = priority_class
        await self._change(lambda stubs: stubs.jobs.UpdateJob, request)

    async def explain_job(
        self,
        job: str | JobRef,
        *,
        namespace: str = "default",
        node_names: Iterable[str] = (),
        max_nodes: int | None = None,
        skip_nodes: int = 0,
    ) -> Explanation:
        """As `explain`, for the job's next task. `holdup` says what else keeps it waiting."""
        request = ExplainJobRequest(
            job=_job_ref(job, namespace), node_names=_words(node_names), skip_nodes=skip_nodes
        )
        return await self._calls.explanation(request, max_nodes)

    async def cancel_job(
        self, job: str | JobRef, *, namespace: str = "default", grace_period: float | None = None
    ) -> CancelJobResponse:
        """End a job and keep its record and its pods'. It does not wait for them to stop."""
        request = CancelJobRequest(
            job=_job_ref(job, namespace),
            grace_period_seconds=_whole_seconds(grace_period),
            request_id=_new_id(),
        )
        return await self._change(lambda stubs: stubs.jobs.CancelJob, request)

    async def delete_job(
        self, job: str | JobRef, *, namespace: str = "default", grace_period: float | None = None
    ) -> DeleteJobResponse:
        """End a job as `cancel_job` does, and have it and its pods removed once they stop."""
        request = DeleteJobRequest(
            job=_job_ref(job, namespace),
            grace_period_seconds=_whole_seconds(grace_period),
            request_id=_new_id(),
        )
        return await self._change(lambda stubs: stubs.jobs.DeleteJob, request)

    async def wait_job(
        self,
        job: str | JobRef,
        *,
        namespace: str = "default",
        until: Callable[[Job], bool] = finished,
        timeout: float | None = None,
    ) -> Job:
        """The job's first state, from now on, for which `until` is true.

        Raises NotFound if the job is removed first, and TimeoutError after `timeout` seconds.
        """
        return await _first(self.follow_job(job, namespace=namespace), until, timeout)

    def follow_job(self, job: str | JobRef, *, namespace: str = "default") -> AsyncStream[Job]:
        """The job as it is now, then after each change. Raises NotFound once it is gone."""
        return self._before_changes(AsyncStream(self._calls.job_states(_job_ref(job, namespace))))

    async def usage(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        owner: str = "",
        queue: str = "",
    ) -> list[Usage]:
        """Resource-seconds by owner and queue, over the whole UTC days that hold these times."""
        request = GetUsageRequest(owner=owner, queue=queue)
        if since is not None:
            request.since.FromSeconds(math.floor(since.timestamp()))
        if until is not None:
            request.until.FromSeconds(math.floor(until.timestamp()))
        return list((await self._calls.unary(lambda stubs: stubs.jobs.GetUsage, request)).usages)

    async def register_nodes(
        self, nodes: Iterable[Node], *, dry_run: bool = False
    ) -> RegisterNodesResponse:
        """Add nodes or replace their descriptions, all or none."""
        request = RegisterNodesRequest(nodes=nodes, dry_run=dry_run)
        return await self._change(lambda stubs: stubs.nodes.RegisterNodes, request)

    async def update_node(
        self,
        name: str,
        *,
        set_labels: Mapping[str, str] | None = None,
        remove_labels: Iterable[str] = (),
        set_allocatable: Mapping[str, Quantity] | None = None,
        set_taints: Iterable[Taint | str] = (),
        remove_taints: Iterable[Taint | str] = (),
        unschedulable: bool | None = None,
        set_conditions: Iterable[NodeCondition] = (),
        images: Iterable[ContainerImage] | None = None,
        reset: bool = False,
        add_outages: Iterable[Outage] = (),
        clear_outages: bool = False,
    ) -> Node:
        """Change a node. All but conditions and images outlast its next registration.

        `reset` first forgets every earlier change, and `clear_outages` every planned outage.
        """
        patch = NodePatch(
            set_labels=set_labels,
            remove_labels=_words(remove_labels),
            set_allocatable=quantities(set_allocatable),
            set_taints=taint_list(set_taints),
            remove_taints=taint_list(remove_taints, removal=True),
            unschedulable=unschedulable,
            set_conditions=set_conditions,
            images=None if images is None else ContainerImages(items=images),
            reset=reset,
            add_outages=add_outages,
            clear_outages=clear_outages,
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

    async def cordon(
        self,
        name: str,
        *,
        start: datetime | None = None,
        end: datetime | None = None,
        reason: str = "",
    ) -> Node:
        """Bind no more pods to a node. It keeps those that it has.

        With `start` or `end`, plan an outage instead: only pods that could run into it stay off.
        A `reason` with neither is kept as an outage that lasts as long as the cordon.
        """
        outage = Outage(
            start_time=timestamp("start", start), end_time=timestamp("end", end), reason=reason
        )
        if start or end:
            return await self.update_node(name, add_outages=[outage])
        outages = [outage] if reason else []
        return await self.update_node(name, unschedulable=True, add_outages=outages)

    async def uncordon(self, name: str) -> Node:
        """Let a node have pods again, and clear all its planned outages."""
        node = await self.update_node(name, unschedulable=False)
        # A server that knows no outages would refuse the field.
        return await self.update_node(name, clear_outages=True) if node.spec.outages else node

    async def taint(self, name: str, *changes: Taint | str) -> Node:
        """As in kubectl, "key=value:NoSchedule" sets a taint and "key:NoSchedule-" removes it."""
        added, removed = taint_changes(changes)
        return await self.update_node(name, set_taints=added, remove_taints=removed)

    async def drain(
        self,
        name: str,
        *,
        grace_period: float | None = None,
        timeout: float | None = None,
        progress: Callable[[DrainNodeResponse], object] | None = None,
    ) -> None:
        """Cordon a node, evict its pods as their budgets allow, and return once it is empty.

        `progress` gets each of the server's answers. Raises TimeoutError after `timeout` seconds.
        """
        request = DrainNodeRequest(name=name, grace_period_seconds=_whole_seconds(grace_period))
        clock = asyncio.get_running_loop().time
        backoff = Backoff()
        deadline = clock() + (math.inf if timeout is None else timeout)
        while True:
            state = await self._change(lambda stubs: stubs.nodes.DrainNode, request)
            if progress:
                progress(state)
            if not state.remaining:
                return
            if clock() >= deadline:
                raise TimeoutError(
                    f"node {name} still holds {state.remaining} pod(s) after {timeout:g} s"
                )
            if state.evicted:
                backoff.reset()
            await backoff.sleep(at_most=deadline - clock())

    async def delete_node(self, name: str, *, force: bool = False) -> DeleteNodeResponse:
        """Remove a node. If pods are bound to it this takes `force`, and they are requeued."""
        request = DeleteNodeRequest(name=name, force=force, request_id=_new_id())
        return await self._change(lambda stubs: stubs.nodes.DeleteNode, request)

    async def apply_objects(
        self, objects: Iterable[ApiObject], *, dry_run: bool = False
    ) -> ApplyObjectsResponse:
        """Add or replace queues, priority classes, budgets, volumes and the like, all or none."""
        request = ApplyObjectsRequest(objects=map(_checked_wrapper, objects), dry_run=dry_run)
        return await self._change(lambda stubs: stubs.objects.ApplyObjects, request)

    async def get_object(
        self, kind: type[ApiObjectT] | str, name: str, *, namespace: str = "default"
    ) -> ApiObjectT:
        """One object. Its kind is a message class such as PriorityClass, or that class's name."""
        request = GetObjectRequest(ref=_object_ref(kind, name, namespace))
        response = await self._calls.unary(lambda stubs: stubs.objects.GetObject, request)
        return cast(ApiObjectT, unwrapped(response.object))

    def list_objects(
        self, kind: type[ApiObjectT] | str, *, namespace: str = "", selector: Selector | None = None
    ) -> AsyncStream[ApiObjectT]:
        """The objects of one kind, by namespace and name; by default of all namespaces."""
        request = ListObjectsRequest(
            kind=kind_name(kind), namespace=namespace, selector=label_selector(selector)
        )
        return AsyncStream(
            self._calls.pages(
                lambda stubs: stubs.objects.ListObjects,
                request,
                lambda page: [cast(ApiObjectT, unwrapped(each)) for each in page.objects],
            )
        )

    async def delete_object(
        self, kind: type[ApiObject] | str, name: str, *, namespace: str = "default"
    ) -> None:
        """Remove an object. A claim or a volume that is in use is refused."""
        request = DeleteObjectRequest(ref=_object_ref(kind, name, namespace), request_id=_new_id())
        await self._change(lambda stubs: stubs.objects.DeleteObject, request)

    async def report_status(self, reports: Iterable[StatusReport]) -> ReportStatusResponse:
        """Say what became of attempts on nodes that have no agent."""
        request = ReportStatusRequest(reports=reports)
        return await self._change(lambda stubs: stubs.agents.ReportStatus, request)

    async def create_token(
        self,
        name: str,
        role: str,
        *,
        namespaces: Iterable[str] = (),
        priority_classes: Iterable[str] = (),
        queues: Iterable[str] = (),
        nodes: Iterable[str] = (),
        account: str = "",
    ) -> CreateTokenResponse:
        """Make an "admin", "submitter", "agent" or "viewer" token. Only this shows its `secret`."""
        try:
            number = Role.Value(f"ROLE_{role.upper()}")
        except ValueError:
            raise InvalidArgument("role: must be admin, submitter, agent or viewer") from None
        token = Token(
            name=name,
            role=number,
            namespaces=_words(namespaces),
            priority_classes=_words(priority_classes),
            queues=_words(queues),
            nodes=_words(nodes),
            account=account,
        )
        request = CreateTokenRequest(token=token, request_id=_new_id())
        return await self._calls.unary(lambda stubs: stubs.tokens.CreateToken, request)

    async def list_tokens(self) -> list[Token]:
        """The tokens, by name."""
        request = ListTokensRequest()
        tokens = list[Token]()
        while True:
            page = await self._calls.unary(lambda stubs: stubs.tokens.ListTokens, request)
            tokens += page.tokens
            if not page.next_page_token:
                return tokens
            request.page_token = page.next_page_token

    async def revoke_token(self, name: str) -> bool:
        """End a token and its open streams. False if there was none of that name."""
        request = RevokeTokenRequest(name=name)
        return (await self._calls.unary(lambda stubs: stubs.tokens.RevokeToken, request)).existed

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
        """Make a call that changes something, once the client's new watches have begun."""
        if self._starting_watches:
            await asyncio.wait(self._starting_watches)
        return await self._calls.unary(method, request)


async def _first(
    states: AsyncStream[Work], until: Callable[[Work], bool], timeout: float | None
) -> Work:
    """The first of the states for which `until` is true. Raises TimeoutError."""
    deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
    try:
        # The present state is read even with a timeout of zero.
        state = await anext(states)
        while not until(state):
            try:
                async with asyncio.timeout_at(deadline):
                    state = await anext(states)
            except TimeoutError:
                why = f": {state.status.message}" if state.status.message else ""
                name = f"{state.metadata.namespace}/{state.metadata.name}"
                raise TimeoutError(
                    f"{type(state).__name__.lower()} {name} is still {state.status.phase} "
                    f"after {timeout:g} s{why}"
                ) from None
        return state
    finally:
        await states.aclose()


def _new_id() -> str:
    return uuid.uuid4().hex


def _words(words: Iterable[str]) -> Iterable[str]:
    """An argument that takes several words. A lone string counts as one, not as its letters."""
    return [words] if isinstance(words, str) else words


def _whole_seconds(seconds: float | None) -> int | None:
    return None if seconds is None else math.ceil(seconds)


def _ref(pod: str | PodRef, namespace: str) -> PodRef:
    ref = PodRef(name=pod) if isinstance(pod, str) else pod
    return PodRef(namespace=ref.namespace or namespace or "default", name=ref.name, uid=ref.uid)


def _job_ref(job: str | JobRef, namespace: str) -> JobRef:
    ref = JobRef(name=job) if isinstance(job, str) else job
    return JobRef(namespace=ref.namespace or namespace or "default", name=ref.name, uid=ref.uid)


def _object_ref(kind: type[object] | str, name: str, namespace: str) -> ObjectRef:
    return ObjectRef(kind=kind_name(kind), namespace=namespace, name=name)


def _checked_wrapper(message: ApiObject) -> Object:
    """Wrap a caller's message. Raises InvalidArgument if it is of no kind of object."""
    kind_name(type(message))
    return wrapped(message)


def _targets(pods: Iterable[str | PodRef], selector: Selector | None, namespace: str) -> PodTargets:
    return PodTargets(
        pods=[_ref(pod, namespace) for pod in pods],
        selector=label_selector(selector),
        namespace=namespace,
    )


def _window_size(terminal: tuple[int, int] | None) -> WindowSize | None:
    return WindowSize(rows=terminal[0], columns=terminal[1]) if terminal else None
