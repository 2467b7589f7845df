"""Turns one step's changes into its transaction and the messages that follow it."""

from podyard.v1 import watch_service_pb2 as watch
from podyard_service.engine.changes import Changes
from podyard_service.engine.node import Node
from podyard_service.engine.pod import Pod
from podyard_service.worker.orders import MESSAGE_BYTES, POD_STATUS_BYTES, Orders
from podyard_service.worker.rows import fill_pod, to_row
from podyard_storage.records import Commit, EventPage, NodeRow, Position


class Journal:
    """Gives each changed object the next revision, a row and one event.

    A row for each event would double the rows written, so events are stored in pages, each of
    which is the WatchResponse that holds them.
    """

    def __init__(self, base: Position, now: float, orders: Orders) -> None:
        self._commit = Commit(base.term, base.revision, base.revision)
        self._now = now
        self._orders = orders
        self._page = watch.WatchResponse()
        self._page_bytes = 0

    def record(self, changes: Changes) -> Commit:
        commit = self._commit
        commit.templates = changes.new_templates
        commit.deleted_templates = changes.dropped_templates
        for node in changes.nodes:
            self._record_node(node)
        returned = {row.name for row in commit.nodes}
        commit.deleted_nodes = [name for name in commit.deleted_nodes if name not in returned]
        bound = set(changes.binds)
        for pod in changes.pods:
            self._record_pod(pod, pod in bound)
        self._close_page()
        for evict in changes.evicts:
            self._orders.evict(evict, self._now)
        return commit

    def _record_node(self, node: Node) -> None:
        commit, metadata = self._commit, node.message.metadata
        stored = bool(metadata.revision)
        event = self._open_event(node.message.ByteSize(), stored, node.gone)
        metadata.revision = commit.revision
        event.node.CopyFrom(node.message)
        if not node.gone:
            data = node.message.SerializeToString()
            commit.nodes.append(NodeRow(node.name, data, node.patch, commit.revision))
        elif stored:
            commit.deleted_nodes.append(node.name)

    def _record_pod(self, pod: Pod, bound: bool) -> None:
        commit, template = self._commit, pod.template.data
        stored = bool(pod.revision)
        pod.revision = commit.revision + 1
        row = to_row(pod)
        size = len(template) + len(row.attempts) + len(row.message) + POD_STATUS_BYTES
        message = self._open_event(size, stored, pod.gone).pod
        fill_pod(message, row, template)
        if not pod.gone:
            (commit.changed_pods if stored else commit.new_pods).append(row)
        elif stored:
            commit.deleted_pods.append(pod.arrival)
        if bound and pod.node:
            self._orders.bind(pod.node.name, message, pod.attempts[-1].number, size)

    def _open_event(self, size: int, stored: bool, gone: bool) -> watch.Event:
        if self._page_bytes + size > MESSAGE_BYTES:
            self._close_page()
        self._page_bytes += size
        self._commit.revision += 1
        event = self._page.events.add()
        if gone:
            event.type = watch.EVENT_TYPE_DELETED
        else:
            event.type = watch.EVENT_TYPE_MODIFIED if stored else watch.EVENT_TYPE_ADDED
        return event

    def _close_page(self) -> None:
        if count := len(self._page.events):
            last, data = self._commit.revision, self._page.SerializeToString()
            self._commit.events.append(EventPage(last - count + 1, last, self._now, data))
            self._page, self._page_bytes = watch.WatchResponse(), 0
