"""The cluster: nodes and what is bound to them, as NumPy columns with one row for each node."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from podyard_service.engine.cache import Cache
from podyard_service.engine.errors import Exhausted
from podyard_service.engine.model.charges import GPU, WHOLE_GPU, in_thousandths
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.objects import Objects
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.resources import PodResources, Requested
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.columns import Mask, Numbers
from podyard_service.engine.state.gpu_demand import GpuDemandMix
from podyard_service.engine.state.nominees import Nominees
from podyard_service.engine.state.outages import Outages
from podyard_service.engine.state.pod_counts import PodCounts
from podyard_service.engine.state.queue_tree import QueueTree
from podyard_service.engine.state.row_log import RowLog
from podyard_service.engine.state.timeline import Timeline

MAX_RESOURCE_NAMES = 512


class Cluster:
    """The nodes, their bound and nominated pods, and the other objects that scheduling reads.

    A rule that looped over nodes would take thousands of Python steps for each pod. So node state
    is held in columns, which each bind updates in place, and a rule answers for all nodes at once.
    An array that is read from here stays live until `rules_generation` changes. Plugins must not
    write to it.

    Invariants:
    - Every column has `size` elements. A row holds a node exactly where `present` is set, and then
      `rows[node.row]` is that node. The other rows are spare: they offer nothing, and are reused.
    - `free` is `allocatable` less the requests of the row's bound pods. Nominees are not in it.
    - A bound pod is in `pod.node.pods`, and is counted in `pod_counts`, `queue_tree` and its job.
    - A nominated pod is in `nominees`, and is counted in `queue_tree`.
    - Each change to a row's pods or nominees raises `pod_generation`. Adding, updating or
      removing a node, and each change to an object, raises `rules_generation`.
    """

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.rows: list[Node | None] = []
        self.present: Mask = np.zeros(0, bool)
        self.rules_generation = 0  # raised by each change after which rules must be made anew
        # What is computed from nodes' descriptions alone. It is cleared when any of them changes.
        self.derived: Cache[Hashable, Any] = Cache()
        # The same, for what keeps itself current through `node_log`, and so is never cleared.
        self.indexes: Cache[Hashable, Any] = Cache()
        self.node_log = RowLog()  # of the nodes that joined, changed or left
        self.objects = Objects(self.invalidate_rules)
        self.pod_counts = PodCounts()
        self.nominees = Nominees()
        self.queue_tree = QueueTree(self.capacity, self._counted_shapes)
        self.outages = Outages()
        self.timeline = Timeline(self.nodes, self.queue_tree)
        self.gpu_demand = GpuDemandMix(self.invalidate_rules)
        self.gangs: dict[Job, None] = {}  # those with a member bound
        self.shared_devices = 0  # one more than the highest device that ever had a share
        # The row of the last change to pods. If that added a pod without a share of a GPU, its
        # plain shape too.
        self.last_placed: tuple[Shape | None, int] = None, 0
        self._spare_rows: list[int] = []
        self._allocatable: dict[str, Numbers] = {}
        self._free: dict[str, Numbers] = {}
        self._held: dict[Requested, Numbers] = {}
        self._priorities: dict[int, int] = {}  # how many bound pods have each
        self._pod_log = RowLog()  # of the rows whose pods or nominees changed
        # What the last pod's resources add to which column, and for what that was computed.
        self._additions: list[tuple[Any, int]] = []
        self._additions_resources: PodResources | None = None
        self._additions_generation = 0

    @property
    def size(self) -> int:
        """The length of every column."""
        return len(self.rows)

    @property
    def pod_generation(self) -> int:
        """The number of changes to bound pods and nominees so far."""
        return self._pod_log.count

    def node_at(self, row: int) -> Node:
        node = self.rows[row]
        assert node
        return node

    def allocatable(self, resource: str) -> Numbers:
        return self._column(self._allocatable, resource)

    def offered(self, resource: str) -> Numbers:
        """Allocatable as a charge, with GPUs in thousandths."""
        column = self.allocatable(resource)
        return column * WHOLE_GPU if resource == GPU else column

    def free(self, resource: str) -> Numbers:
        """Allocatable less requested. It is negative on a node that has shrunk below its pods."""
        return self._column(self._free, resource)

    def held(self, measure: Requested) -> Numbers:
        """The sum of `measure` over each node's pods. It is kept up from the first call on."""
        column = self._held.get(measure)
        if column is None:
            sums = [sum(measure(p.shape) for p in node.pods) if node else 0 for node in self.rows]
            column = self._held[measure] = np.array(sums, float)
            self._additions_resources = None
        return column

    def capacity(self) -> dict[str, int]:
        """All that the nodes offer, with GPUs in thousandths."""
        return self.derived.get_or_build("capacity", self._sum_capacity)

    def _sum_capacity(self) -> dict[str, int]:
        totals = {name: int(column.sum()) for name, column in self._allocatable.items()}
        return in_thousandths({name: total for name, total in totals.items() if total})

    def offers(self, resource: str) -> bool:
        """Whether the resource has columns: some node has offered it, or some pod has held it."""
        return resource in self._allocatable

    def check_resource_names(self, resources: Iterable[str]) -> None:
        """Raise Exhausted if nodes may not offer these resources as well as the present ones.

        Each resource costs columns. At the limit, those that no node offers or uses are dropped.
        """
        new = set(resources) - self._allocatable.keys()
        if len(self._allocatable) + len(new) > MAX_RESOURCE_NAMES:
            offered = {name for node in self.nodes.values() for name in node.allocatable}
            for name in self._allocatable.keys() - offered - set(resources):
                if not self._free[name].any():
                    del self._allocatable[name], self._free[name]
                    self._held = {m: c for m, c in self._held.items() if m.resource != name}
                    self._invalidate_derived()
        if new and len(self._allocatable) + len(new) > MAX_RESOURCE_NAMES:
            raise Exhausted(f"the nodes may offer {MAX_RESOURCE_NAMES} kinds of resource in all")

    def least_priority(self) -> float:
        """The lowest priority of any bound pod, or infinity."""
        return min(self._priorities, default=np.inf)

    def has_pod_below(self, priority: int) -> bool:
        """Whether any bound pod has a lower priority than this."""
        return self.least_priority() < priority

    def changed_since(self, pod_generation: int) -> list[int] | None:
        """The rows whose pods have changed, with repeats, or None if that is too long ago."""
        return self._pod_log.since(pod_generation)

    def add_node(self, node: Node) -> None:
        """Give a row to a node that holds no pod."""
        if not self._spare_rows:
            self._grow()
        node.row = self._spare_rows.pop()
        self.nodes[node.name] = self.rows[node.row] = node
        self.present[node.row] = True
        self.update_node(node)

    def update_node(self, node: Node) -> None:
        """Take up the node's new description."""
        for resource in node.allocatable:
            self._ensure_columns(resource)
        for resource, column in self._allocatable.items():
            amount = node.allocatable.get(resource, 0)
            self._free[resource][node.row] += amount - column[node.row]
            column[node.row] = amount
        self.outages.set(node.row, node.outages)
        self.node_log.add(node.row)
        self._invalidate_derived()

    def remove_node(self, node: Node) -> None:
        """Remove a node that holds no pod."""
        del self.nodes[node.name]
        self.rows[node.row] = None
        self.present[node.row] = False
        for column in (*self._allocatable.values(), *self._free.values()):
            column[node.row] = 0
        self.outages.set(node.row, ())
        self._spare_rows.append(node.row)
        self.node_log.add(node.row)
        self._invalidate_derived()

    def invalidate_rules(self) -> None:
        """Have every plugin make its rules anew."""
        self.rules_generation += 1

    def trim_caches(self) -> None:
        """Start the pod counts afresh if they have grown too large, or have discarded a column.

        That invalidates all rules, so call this only while none are in use.
        """
        if self.pod_counts.needs_reset:
            self._reset_pod_counts()

    def add_pod(self, pod: Pod, node: Node) -> None:
        """Put a pod on a node. Every bind runs this, so it must stay cheap."""
        pod.node = node
        node.pods[pod] = None
        self._count(pod.shape, node.row, 1)
        self.timeline.note(pod)
        if not pod.shape.family.gpu_share:  # a ranking's look ahead cannot tell the device
            self.last_placed = pod.shape.ranking_shape or pod.shape, node.row

    def remove_pod(self, pod: Pod, node: Node) -> None:
        pod.node = None
        del node.pods[pod]
        self._count(pod.shape, node.row, -1)
        self.timeline.forget(pod)

    def reshape(self, pod: Pod, node: Node, shape: Shape) -> None:
        """Give a bound pod a shape that differs only in its family."""
        self.pod_counts.count(shape.family, node.row, 1)
        self._account(shape, 1)
        self.pod_counts.count(pod.shape.family, node.row, -1)
        self._account(pod.shape, -1)
        pod.shape = shape
        self.note_pod_changed(pod, node)

    def nominate(self, pod: Pod, node: Node | None) -> None:
        """Hold a node for a waiting pod, in place of any other. None withdraws the nomination."""
        if pod.nominated:
            self._count_nominee(pod, pod.nominated.row, -1)
        pod.nominated = node
        if node:
            self._count_nominee(pod, node.row, 1)
            self.anticipate(pod.shape)

    def anticipate(self, shape: Shape) -> None:
        """Have other pods' rules allow for a pod of the shape, although none may be bound."""
        self.pod_counts.learn_terms(shape.family)
        self._note_gpu_share(shape)

    @contextmanager
    def anticipating(self) -> Iterator[None]:
        """A block for a query, after which what it had to `anticipate` is forgotten.

        A stale term changes no filter's answer. But it can make a filter span nodes, and then the
        planner may take another of several good placements. Forgetting one invalidates all rules.
        """
        selectors, devices = self.pod_counts.selectors, self.shared_devices
        known = len(selectors)
        try:
            yield
        finally:
            self.forget_shared_devices(devices)
            if selectors is self.pod_counts.selectors and len(selectors) > known:  # not reset
                self.pod_counts.forget_terms(known)
                self.invalidate_rules()

    def forget_shared_devices(self, earlier: int) -> None:
        """Put `shared_devices` back, once the shares that raised it on trial are gone."""
        if self.shared_devices != earlier:
            self.shared_devices = earlier
            self.invalidate_rules()

    def note_pod_changed(self, pod: Pod, node: Node) -> None:
        """Record a change to a bound pod's attempt."""
        self.timeline.note(pod)
        self._note_row(node.row)

    def _note_row(self, row: int) -> None:
        """Record a change to the row's pods, so that caches compute that row again."""
        self._pod_log.add(row)
        self.last_placed = None, row

    def _count(self, shape: Shape, row: int, sign: int) -> None:
        """Add (1) or subtract (-1) a bound pod in every column and total."""
        if (
            self._additions_resources != shape.resources
            or self._additions_generation != self.rules_generation
        ):
            self._prepare_additions(shape)
        for column, amount in self._additions:
            column[row] += sign * amount
        if pods := self._priorities.get(shape.priority, 0) + sign:
            self._priorities[shape.priority] = pods
        else:
            del self._priorities[shape.priority]
        self.pod_counts.count(shape.family, row, sign)
        self._account(shape, sign)
        self._note_row(row)

    def _counted_shapes(self) -> Iterator[Shape]:
        """The shape of each bound pod and of each nominee."""
        yield from (pod.shape for node in self.nodes.values() for pod in node.pods)
        yield from (pod.shape for pod in self.nominees)

    def _count_nominee(self, pod: Pod, row: int, sign: int) -> None:
        self.nominees.count(pod, row, sign)
        self.queue_tree.count(pod.shape, sign)
        self._note_row(row)

    def _prepare_additions(self, shape: Shape) -> None:
        """List what a pod of the shape adds to which column.

        Successive pods mostly have equal resources, so the list is kept. It holds memoryviews,
        which write one cell in a third of the time that an array takes.
        """
        additions = []
        for resource, amount in shape.requests.items():
            if resource not in self._free:
                self._ensure_columns(resource)
            additions.append((self._free[resource].data, -amount))
        additions += [(column.data, measure(shape)) for measure, column in self._held.items()]
        self._additions = additions
        self._additions_resources = shape.resources
        self._additions_generation = self.rules_generation

    def _account(self, shape: Shape, sign: int) -> None:
        """Add (1) or subtract (-1) a bound pod in its queue and its job."""
        self.queue_tree.count(shape, sign)
        if shape.family.gpu_share:
            self._note_gpu_share(shape)
        if job := shape.job:
            job.bound += sign
            job.staying += sign * (not shape.family.flags.terminating)
            if job.is_gang and job.bound:
                self.gangs[job] = None
            else:
                self.gangs.pop(job, None)

    def _note_gpu_share(self, shape: Shape) -> None:
        """Raise `shared_devices` to cover the shape's share of a GPU, if it has one."""
        devices = max(shape.family.flags.device + 1, 1)
        if shape.family.gpu_share and devices > self.shared_devices:
            self.shared_devices = devices
            self.invalidate_rules()

    def _invalidate_derived(self) -> None:
        self.invalidate_rules()
        self.derived.clear()

    def _reset_pod_counts(self) -> None:
        self.pod_counts.reset(self.size, (pod.shape.family for pod in self.nominees))
        self.invalidate_rules()

    def _column(self, columns: dict[str, Numbers], resource: str) -> Numbers:
        """The resource's column, or zeros if it has none."""
        column = columns.get(resource)
        return self.derived.get_or_build("zeros", self._zeros) if column is None else column

    def _zeros(self) -> Numbers:
        return np.zeros(self.size)

    def _ensure_columns(self, resource: str) -> None:
        if resource not in self._allocatable:
            self._allocatable[resource] = self._zeros()
            self._free[resource] = self._zeros()
            self._invalidate_derived()

    def _grow(self) -> None:
        """Add spare rows. That replaces every column."""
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
        self.outages.resize(self.size)
        self._reset_pod_counts()
