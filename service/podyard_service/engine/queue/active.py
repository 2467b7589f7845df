"""activeQ, divided by Queue object, and which queue's turn it is."""

from collections import defaultdict
from collections.abc import Container
from functools import reduce

from podyard_service.engine.heap import Heap
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.queue import QueueUsage
from podyard_service.engine.model.shape import DEFAULT_QUEUE
from podyard_service.engine.state.queue_tree import QueueTree
from podyard_service.engine.state.turns import Turn, Turns, turn_of


class Tenant:
    """The waiting pods of one Queue object, which is called a tenant in this folder."""

    def __init__(self, queue: QueueUsage) -> None:
        # Its activeQ, by rank. If its owners take turns, each has a heap. Otherwise "" has all.
        self.heaps: dict[str, Heap[int, Pod]] = defaultdict(Heap)
        self.length = 0  # all its waiting pods, in any sub-queue
        self.by_owner = queue.shares_among_owners
        self.short_first = queue.short_first


class ActivePods:
    """All tenants' activeQs. `head` gives the next pod of the tenant whose turn it is.

    From the top of the tree of queues down, the turn goes to the sibling with the least weighted
    share. Asking thousands of queues for each pod would be slow. So only contenders take part: a
    queue becomes one when it gets a pod, and drops out when it is found to have none.

    Invariants:
    - A tenant with a pod in activeQ is in `_to_enter`, or contends, as do the queues above it.
    - Each contender is in its parent's heap, under its turn in `_entered`.
    """

    def __init__(self, tree: QueueTree, turns: Turns) -> None:
        self.tenants = {DEFAULT_QUEUE: Tenant(tree.by_name[DEFAULT_QUEUE])}
        self.length = 0
        self._tree = tree
        self._turns = turns
        self._tree_generation = -1
        self._contenders: dict[QueueUsage | None, Heap[Turn, QueueUsage]] = defaultdict(Heap)
        self._entered: dict[QueueUsage, Turn] = {}
        self._to_enter: set[str] = set()  # the tenants that are to become contenders

    def tenant_of(self, pod: Pod) -> Tenant:
        name = pod.shape.queue_name
        tenant = self.tenants.get(name)
        if tenant is None:
            tenant = self.tenants[name] = Tenant(self._tree.queue_of(pod.shape))
        return tenant

    def add(self, pod: Pod, tenant: Tenant) -> None:
        shape = pod.shape
        tenant.heaps[shape.owner if tenant.by_owner else ""].add(pod.rank, pod)
        self._to_enter.add(shape.queue_name)
        self.length += 1

    def remove(self, pod: Pod, tenant: Tenant) -> None:
        owner = pod.shape.owner if tenant.by_owner else ""
        heap = tenant.heaps[owner]
        heap.remove(pod.rank)
        if owner and not heap:
            del tenant.heaps[owner]
        self.length -= 1

    def head(self) -> Pod | None:
        """The next pod of the tenant whose turn it is."""
        if not self.length:
            return None
        if len(self.tenants) == 1:
            return self._head_of(self.tenants[DEFAULT_QUEUE])
        self._update_contenders()
        while queue := self._contenders[None].first():
            while child := self._contenders[queue].first():
                queue = child
            if (tenant := self.tenants.get(queue.name)) and (pod := self._head_of(tenant)):
                return pod
            self._drop_out(queue)
        return None

    def passed_over(self, served: Container[tuple[str, str]]) -> list[Heap[int, Pod]]:
        """The heaps that have pods, but for those of these queues and owners. Shortest first."""
        heaps = (
            heap
            for name, tenant in self.tenants.items()
            for owner, heap in tenant.heaps.items()
            if heap and (name, owner) not in served
        )
        return sorted(heaps, key=len)

    def _head_of(self, tenant: Tenant) -> Pod | None:
        if not tenant.by_owner:
            return tenant.heaps[""].first()
        heads = [pod for heap in tenant.heaps.values() if (pod := heap.first())]
        if not heads:
            return None
        return reduce(lambda one, other: one if self._turns.precedes(one, other) else other, heads)

    def _update_contenders(self) -> None:
        """Follow changes to the tree and to the queues' keys, and let `_to_enter` in."""
        tree = self._tree
        if self._tree_generation != tree.generation:
            self._tree_generation = tree.generation
            self._contenders.clear()
            self._entered.clear()
            self._to_enter.update(self.tenants)
        tree.refresh()
        for queue in tree.rekeyed:
            if queue in self._entered:
                self._drop_out(queue)
                self._enter(queue)
        tree.rekeyed.clear()
        for name in self._to_enter:
            if leaf := tree.by_name.get(name):
                for queue in leaf.path:
                    if queue not in self._entered:
                        self._enter(queue)
        self._to_enter.clear()

    def _enter(self, queue: QueueUsage) -> None:
        turn = self._entered[queue] = turn_of(queue)
        self._contenders[queue.parent].add(turn, queue)

    def _drop_out(self, queue: QueueUsage) -> None:
        self._contenders[queue.parent].remove(self._entered.pop(queue))
