"""The waiting pods that extenders have a say on, and whose turn it is to ask."""

from podyard_service.engine.heap import Heap
from podyard_service.engine.model.extenders import ExtenderRequest, ExtenderResult, ExtenderSet
from podyard_service.engine.model.pod import Pod


class _Line:
    """The pods that have one set of extenders."""

    def __init__(self) -> None:
        self.pods: Heap[int, Pod] = Heap()  # by rank
        self.request: ExtenderRequest | None = None  # the one that is not answered yet
        self.asking: Pod | None = None  # it keeps the turn from its first request until it leaves
        self.result: ExtenderResult | None = None  # the answers for that pod so far

    def head(self) -> Pod | None:
        """The pod whose turn it is; none while a request is out."""
        if self.request:
            return None
        return self.asking or self.pods.first()


class ExtenderQueue:
    """Lets pods with the same extenders ask one at a time, by rank, as kube-scheduler's do.

    So an extender sees each decision before the next request, and a dead one holds up only the pods
    that it concerns. Nothing here is stored: after a restart the pods ask again.

    Invariants:
    - A member keeps its `sub_queue`, but only this class offers it to the cycle.
    - Each set of extenders has at most one request out.
    """

    def __init__(self) -> None:
        self.members: dict[Pod, _Line] = {}
        self._lines: dict[ExtenderSet, _Line] = {}

    def join(self, pod: Pod, extenders: ExtenderSet) -> None:
        if pod not in self.members:
            line = self.members[pod] = self._lines.setdefault(extenders, _Line())
            line.pods.add(pod.rank, pod)

    def leave(self, pod: Pod) -> None:
        """Remove a member. If its request is out, the others wait for the answer all the same."""
        line = self.members.pop(pod)
        line.pods.remove(pod.rank)
        if line.asking is pod:
            line.asking = line.result = None

    def heads(self) -> list[Pod]:
        """The members whose turn it is."""
        return [pod for line in self._lines.values() if (pod := line.head())]

    def has_turn(self, pod: Pod) -> bool:
        return self.members[pod].head() is pod

    def result(self, pod: Pod) -> ExtenderResult | None:
        """What the extenders have answered so far for a member whose turn it is."""
        return self.members[pod].result

    def ask(self, request: ExtenderRequest) -> None:
        """Note that a request goes out."""
        line = self.members[request.pod]
        line.request = request
        line.asking = request.pod

    def answer(self, request: ExtenderRequest, result: ExtenderResult) -> None:
        """Add a result to the earlier ones. It is dropped if its pod has left meanwhile."""
        line = self._lines.get(request.extenders)
        if line is None or line.request is not request:
            return
        line.request = None
        if line.asking is None:
            return
        if earlier := line.result:
            asked = {node.name for node in request.nodes}
            for name, score in earlier.scores.items():
                if name not in asked:
                    result.scores[name] = score
            for name, objection in earlier.objections.items():
                if name not in asked:
                    result.objections[name] = objection
        line.result = result
