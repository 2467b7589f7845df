"""Calls that are retried, and streams that resume where they broke."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from grpc import StatusCode
from grpc.aio import AioRpcError

from podyard._connection import Connection
from podyard._errors import InvalidArgument, NotFound, OutOfRange, PodyardError
from podyard._objects import object_of
from podyard._retries import Retries
from podyard._route import Stubs, unavailable
from podyard._stream import Batch
from podyard.v1.explanation_pb2 import Explanation
from podyard.v1.node_service_pb2 import ListNodesRequest, ListNodesResponse
from podyard.v1.object_service_pb2 import ListObjectsRequest, ListObjectsResponse
from podyard.v1.pod_pb2 import Pod
from podyard.v1.pod_service_pb2 import (
    ExplainPodRequest,
    GetPodRequest,
    GetPodResponse,
    ListPodsRequest,
    ListPodsResponse,
    PodRef,
    ReadLogsRequest,
    ReadLogsResponse,
)
from podyard.v1.watch_service_pb2 import EVENT_TYPE_DELETED, Event, WatchRequest, WatchResponse

if TYPE_CHECKING:
    from grpc.aio import UnaryUnaryMultiCallable

T = TypeVar("T")
Request = TypeVar("Request")
Response = TypeVar("Response")
ListRequest = TypeVar("ListRequest", ListPodsRequest, ListNodesRequest, ListObjectsRequest)
Page = TypeVar("Page", ListPodsResponse, ListNodesResponse, ListObjectsResponse)

_EXPLAINED_NODES = 5000  # the server's limit on one answer


class Calls:
    """Everything that one client sends. Each generator's first batch comes within the timeout."""

    def __init__(self, connection: Connection, timeout: float) -> None:
        if not timeout > 0:
            raise InvalidArgument(f"timeout: {timeout!r} is not a positive number of seconds")
        self.connection = connection
        self._timeout = timeout
        self._closed = False

    async def close(self) -> None:
        self._closed = True
        await self.connection.close()

    async def unary(
        self,
        method: "Callable[[Stubs], UnaryUnaryMultiCallable[Request, Response]]",
        request: Request,
        *,
        patient: bool = False,
    ) -> Response:
        """Send the same request until it is answered, so it must be harmless to repeat."""
        retries = self._retries(patient)
        while True:
            try:
                with self._trying(retries) as stubs:
                    response = await method(stubs)(
                        request, metadata=retries.metadata(), timeout=retries.time_limit()
                    )
                retries.route.heard()
                return response
            except AioRpcError as error:
                await retries.pause_or_raise(error)

    async def pages(
        self,
        method: "Callable[[Stubs], UnaryUnaryMultiCallable[ListRequest, Page]]",
        request: ListRequest,
        items: Callable[[Page], Sequence[T]],
    ) -> AsyncGenerator[Batch[T], None]:
        page = await self.unary(method, request)
        position = page.position
        while True:
            yield Batch(items(page), position)
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token
            page = await self.unary(method, request)

    async def explanation(self, request: ExplainPodRequest, most: int | None) -> Explanation:
        """The first answer, with the nodes of as many more as it takes.

        Each answer is worked out anew, so a node may move between two. It is listed once.
        """

        async def ask(count: int) -> Explanation:
            request.max_nodes = min(count, _EXPLAINED_NODES)
            return (await self.unary(lambda stubs: stubs.pods.ExplainPod, request)).explanation

        whole = page = await ask(most or _EXPLAINED_NODES)
        end = len(set(request.node_names)) or whole.total_nodes
        end = min(end, request.skip_nodes + (most or end))
        listed = {each.name for each in whole.nodes}
        while page.nodes and request.skip_nodes + len(page.nodes) < end:
            request.skip_nodes += len(page.nodes)
            page = await ask(end - request.skip_nodes)
            whole.nodes.extend(each for each in page.nodes if each.name not in listed)
            listed.update(each.name for each in page.nodes)
        return whole

    async def events(
        self, request: WatchRequest, *, patient: bool = False
    ) -> AsyncGenerator[Batch[Event], None]:
        retries = self._retries(patient)
        while True:
            try:
                with self._trying(retries) as stubs:
                    call = stubs.watches.Watch(request, metadata=retries.metadata())
                    try:
                        async with asyncio.timeout(retries.time_limit()):
                            response = await call.read()
                        while isinstance(response, WatchResponse):
                            retries.route.heard()
                            retries.outlast_outages()
                            if response.position.revision > request.after.revision:
                                retries.note_progress()
                            request.after.CopyFrom(response.position)
                            yield Batch(response.events, response.position, _revision)
                            response = await call.read()
                    finally:
                        call.cancel()
                failure = unavailable("it ended the stream")
            except TimeoutError:
                raise self.connection.silence(retries.route) from None
            except AioRpcError as error:
                failure = error
            await retries.pause_or_raise(failure)

    async def states(self, ref: PodRef) -> AsyncGenerator[Batch[Pod], None]:
        """One pod as it is, then after each change."""
        found = await self._find(ref)
        pod = found.pod
        ref = PodRef(namespace=ref.namespace, name=ref.name, uid=pod.metadata.uid)
        yield Batch([pod])
        while True:
            request = WatchRequest(after=found.position, namespace=ref.namespace, names=[ref.name])
            with contextlib.suppress(OutOfRange):
                async with contextlib.aclosing(self.events(request, patient=True)) as batches:
                    async for batch in batches:
                        for event in batch.items:
                            if (
                                event.type == EVENT_TYPE_DELETED
                                or event.pod.metadata.uid != ref.uid
                            ):
                                raise _gone(ref)
                            pod = event.pod
                            yield Batch([pod])
            found = await self._find(ref, patient=True)
            if found.pod != pod:
                pod = found.pod
                yield Batch([pod])

    async def output(
        self, request: ReadLogsRequest
    ) -> AsyncGenerator[Batch[ReadLogsResponse], None]:
        # The uid and the attempt are fixed first: an offset means nothing in another's output.
        pod = (await self._find(request.pod)).pod
        request.pod.uid = pod.metadata.uid
        attempts = pod.status.attempts
        if attempts and not request.attempt:
            request.attempt = attempts[-1].number
        running = any(a.number == request.attempt and not a.cause for a in attempts)
        yield Batch(())
        # A running attempt may be silent for hours, so following it counts as open from here on.
        retries = self._retries(patient=request.follow and running)
        while True:
            try:
                with self._trying(retries) as stubs:
                    call = stubs.pods.ReadLogs(request, metadata=retries.metadata())
                    try:
                        while isinstance(piece := await call.read(), ReadLogsResponse):
                            retries.route.heard()
                            retries.outlast_outages()
                            retries.note_progress()
                            request.attempt = piece.attempt
                            request.offset = piece.offset + len(piece.data)
                            yield Batch([piece])
                        return
                    finally:
                        call.cancel()
            except AioRpcError as error:
                await retries.pause_or_raise(error)

    async def _find(self, ref: PodRef, *, patient: bool = False) -> GetPodResponse:
        request = GetPodRequest(namespace=ref.namespace, name=ref.name)
        found = await self.unary(lambda stubs: stubs.pods.GetPod, request, patient=patient)
        if ref.uid and found.pod.metadata.uid != ref.uid:
            raise _gone(ref)
        return found

    def _retries(self, patient: bool) -> Retries:
        retries = Retries(self.connection, self._timeout)
        if patient:
            retries.outlast_outages()
        return retries

    @contextlib.contextmanager
    def _trying(self, retries: Retries) -> Iterator[Stubs]:
        if self._closed:
            raise _closed()
        try:
            with retries.route.calling() as stubs:
                yield stubs
        except AioRpcError:
            if self._closed:
                raise _closed() from None
            raise


def _revision(event: Event) -> int:
    return object_of(event).metadata.revision


def _closed() -> PodyardError:
    return PodyardError("the client is closed", StatusCode.CANCELLED)


def _gone(ref: PodRef) -> NotFound:
    return NotFound(f"pod {ref.namespace}/{ref.name} was deleted")
