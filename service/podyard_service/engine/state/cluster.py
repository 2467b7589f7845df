"""Nodes and what is bound to them, as NumPy columns with one row to a node."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from podyard_service.engine.cache import Cache
from podyard_service.engine.errors import Exhausted
from podyard_service.engine.model.charges import in_thousandths
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.objects import Objects
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.resources import PodResources, Requested
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.columns import Mask, Numbers
from podyard_service.engine.state.gpu_demand import GpuDemandMix
from podyard_service.engine.state.nominees import Nominees
from podyard_service.engine.state.pod_counts import PodCounts
from podyard_service.engine.state.queue_tree import QueueTree
from podyard_service.engine.state.row_log import RowLog

MAX_RESOURCE_NAMES = 512


class Cluster:
    """Rows of removed nodes are reused, so `present` says which rows count.

    An array that is read from here stays live until `rules_generation` changes. Plugins must not
    write to it.
    """

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.rows: list[Node | None] = []
        self.present: Mask = np.zeros(0, bool)
        self.rules_generation = 0  # raised by every change other than a pod's coming or going
        self.derived = Cache[
            Hashable, Any
        ]()  # for what is worked out from nodes' descriptions alone
        self.indexes = Cache[
            Hashable, Any
        ]()  # the same, for what keeps itself current through `node_log`
        self.node_log = RowLog()  # of the nodes that joined, changed or left
        self.objects = Objects(self.invalidate_rules)
        self.pod_counts = PodCounts()
        self.nominees = Nominees()
        self.queue_tree = QueueTree(self.capacity)
        self.gpu_demand = GpuDemandMix(self.invalidate_rules)
        self.gangs: dict[Job, None] = {}  # those with a member bound
        self.shared_devices = 0  # one more than the highest device that ever had a share
        self.last_placed: tuple[Shape | None, int] = None, 0  # if that is the latest change
        self._spare_rows: list[int] = []
        self._allocatable: dict[str, Numbers] = {}
        self._free: dict[str, Numbers] = {}
        self._held: dict[Requested, Numbers] = {}
        self._priorities: dict[int, int] = {}  # how many bound pods have each
        self._cells: tuple[PodResources | None, int, list[tuple[Any, int]]] = None, 0, []
        self._log = RowLog()  # of the changes to pods

    @property
    def size(self) -> int:
        """The length of every column."""
        return len(self.rows)

    @property
    def pod_generation(self) -> int:
        """Counts the changes to pods."""
        return self._log.count

    def node_at(self, row: int) -> Node:
        node = self.rows[row]
        assert node
        return node

    def allocatable(self, resource: str) -> Numbers:
        return self._column(self._allocatable, resource)

    def free(self, resource: str) -> Numbers:
        """Allocatable less requested. It is negative on a node that has shrunk below its pods."""
        return self._column(self._free, resource)

    def held(self, measure: Requested) -> Numbers:
        """The sum over each node's pods. It is kept up from the first call on."""
        column = self._held.get(measure)
        if column is None:
            sums = [sum(measure(p.shape) for p in node.pods) if node else 0 for node in self.rows]
            column = self._held[measure] = np.array(sums, float)
            self._cells = None, 0, []
        return column

    def capacity(self) -> dict[str, int]:
        """All that the nodes offer, with GPUs in thousandths."""
        return self.derived.get_or_build("capacity", self._total)

    def _total(self) -> dict[str, int]:
        totals = {name: int(column.sum()) for name, column in self._allocatable.items()}
        return in_thousandths({name: total for name, total in totals.items() if total})

    def offers(self, resource: str) -> bool:
        return resource in self._allocatable

    def check_room_for(self, resources: Iterable[str]) -> None:
        """Each name that nodes offer costs columns. One that no node offers any more frees them."""
        new = set(resources) - self._allocatable.keys()
        if len(self._allocatable) + len(new) > MAX_RESOURCE_NAMES:
            offered = {name for node in self.nodes.values() for name in node.allocatable}
            for name in self._allocatable.keys() - offered - set(resources):
                if not self._free[name].any():
                    del self._allocatable[name], self._free[name]
                    self._held = {m: c for m, c in self._held.items() if m.resource != name}
                    self._invalidate()
        if new and len(self._allocatable) + len(new) > MAX_RESOURCE_NAMES:
            raise Exhausted(f"the nodes may offer {MAX_RESOURCE_NAMES} kinds of resource in all")

    def holds_lower(self, priority: int) -> bool:
        return min(self._priorities, default=priority) < priority

    def changed_since(self, version: int) -> list[int] | None:
        """The rows whose pods changed, or None if that is too long ago to say."""
        return self._log.since(version)

    def add_node(self, node: Node) -> None:
        if not self._spare_rows:
            self._grow()
        node.row = self._spare_rows.pop()
        self.nodes[node.name] = self.rows[node.row] = node
        self.present[node.row] = True
        self.update_node(node)

    def update_node(self, node: Node) -> None:
        """Take up the node's new description."""
        for resource in node.allocatable:
            self._ensure(resource)
        for resource, column in self._allocatable.items():
            amount = node.allocatable.get(resource, 0)
            self._free[resource][node.row] += amount - column[node.row]
            column[node.row] = amount
        self.node_log.add(node.row)
        self._invalidate()

    def remove_node(self, node: Node) -> None:
        """Remove a node that holds no pod."""
        del self.nodes[node.name]
        self.rows[node.row] = None
        self.present[node.row] = False
        for column in (*self._allocatable.values(), *self._free.values()):
            column[node.row] = 0
        self._spare_rows.append(node.row)
        self.node_log.add(node.row)
        self._invalidate()

    def invalidate_rules(self) -> None:
        """Have every plugin make its rules anew."""
        self.rules_generation += 1

    def trim_caches(self) -> None:
        """Call this only while no plan is in use."""
        if self.pod_counts.needs_reset:
            self._reset_pod_counts()

    def add_pod(self, pod: Pod, node: Node) -> None:
        pod.node = node
        node.pods[pod] = None
        self._count(pod.shape, node.row, 1)
        if not pod.shape.family.gpu_share:  # a look ahead cannot tell the device
            self.last_placed = pod.shape.plain or pod.shape, node.row

    def remove_pod(self, pod: Pod, node: Node) -> None:
        pod.node = None
        del node.pods[pod]
        self._count(pod.shape, node.row, -1)

    def reshape(self, pod: Pod, node: Node, shape: Shape) -> None:
        """Give a bound pod a shape that differs only in its family."""
        for each, sign in ((shape, 1), (pod.shape, -1)):
            self.pod_counts.count(each.family, node.row, sign)
            self._account(each, sign)
        pod.shape = shape
        self.note_pods_changed(node.row)

    def nominate(self, pod: Pod, node: Node | None) -> None:
        """None withdraws the pod's nomination."""
        for each, sign in ((pod.nominated, -1), (node, 1)):
            if each:
                self.nominees.count(pod, each.row, sign)
                self.queue_tree.count(pod.shape, sign)
                self.note_pods_changed(each.row)
        pod.nominated = node
        if node:
            self.pod_counts.learn_terms(pod.shape.family)
            self._note_share(pod.shape)

    def note_pods_changed(self, row: int) -> None:
        """Something about the row's pods has changed."""
        self._log.add(row)
        self.last_placed = None, row

    def _count(self, shape: Shape, row: int, sign: int) -> None:
        resources, rules_generation, cells = self._cells
        if resources != shape.resources or rules_generation != self.rules_generation:
            cells = self._cells_of(shape)
        for column, amount in cells:
            column[row] += sign * amount
        if pods := self._priorities.get(shape.priority, 0) + sign:
            self._priorities[shape.priority] = pods
        else:
            del self._priorities[shape.priority]
        self.pod_counts.count(shape.family, row, sign)
        self._account(shape, sign)
        self.note_pods_changed(row)

    def _cells_of(self, shape: Shape) -> list[tuple[Any, int]]:
        """What a pod adds to which column. A memoryview writes one cell in a third of the time."""
        cells = []
        for resource, amount in shape.requests.items():
            if resource not in self._free:
                self._ensure(resource)
            cells.append((self._free[resource].data, -amount))
        cells += [(column.data, measure(shape)) for measure, column in self._held.items()]
        self._cells = shape.resources, self.rules_generation, cells
        return cells

    def _account(self, shape: Shape, sign: int) -> None:
        self.queue_tree.count(shape, sign)
        if shape.family.gpu_share:
            self._note_share(shape)
        if job := shape.job:
            job.bound += sign
            job.staying += sign * (not shape.family.flags.terminating)
            if job.is_gang and job.bound:
                self.gangs[job] = None
            else:
                self.gangs.pop(job, None)

    def _note_share(self, shape: Shape) -> None:
        devices = max(shape.family.flags.device + 1, 1)
        if shape.family.gpu_share and devices > self.shared_devices:
            self.shared_devices = devices
            self.invalidate_rules()

    def _invalidate(self) -> None:
        self.invalidate_rules()
        self.derived.clear()

    def _reset_pod_counts(self) -> None:
        self.pod_counts.reset(self.size, (pod.shape.family for pod in self.nominees))
        self.invalidate_rules()

    def _column(self, columns: dict[str, Numbers], resource: str) -> Numbers:
        column = columns.get(resource)
        return self.derived.get_or_build("zeros", self._zeros) if column is None else column

    def _zeros(self) -> Numbers:
        return np.zeros(self.size)

    def _ensure(self, resource: str) -> None:
        if resource not in self._allocatable:
            self._allocatable[resource] = self._zeros()
            self._free[resource] = self._zeros()
            self._invalidate()

    def _grow(self) -> None:
        # Every try computes over spare rows too, so the steps are small.
        extra = max(8, self.size // 32)
        self._spare_rows = list(reversed(range(self.size, self.size + extra)))
        self.rows += [None] * extra
        self.present = np.pad(self.present, (0, extra))
        for columns in (self._allocatable, self._free):
            for resource, column in columns.items():
                columns[resource] = np.pad(column, (0, extra))
        self._held = {each: np.pad(column, (0, extra)) for each, column in self._held.items()}
        self.nominees.resize(self.size)
        self._reset_pod_counts()
