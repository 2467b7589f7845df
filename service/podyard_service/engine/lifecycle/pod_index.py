"""Every pod that has a record, by name and by uid."""

from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random

from podyard_service.engine.errors import AlreadyExists, NotFound, WrongState
from podyard_service.engine.lifecycle.retention import FinishedRecords
from podyard_service.engine.model.catalog import Catalog
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.identity import generated_name, new_uids
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.selectors import Selector
from podyard_service.engine.model.shape import Family, SchedulingClass
from podyard_service.engine.model.submissions import Submission
from podyard_service.engine.model.template import Template
from podyard_service.engine.settings import Retention


class PodIndex:
    def __init__(self, changes: Changes, rng: Random, retention: Retention) -> None:
        self.finished: FinishedRecords[Pod] = FinishedRecords(retention)
        self.catalog = Catalog(changes)
        self.drained_pods: Counter[Family] = Counter()  # drained for good, and still on record
        self.by_uid: dict[str, Pod] = {}
        self._by_name: dict[str, dict[str, Pod]] = {}  # by namespace first
        self._changes = changes
        self._rng = rng
        self._last_arrival = 0

    def __iter__(self) -> Iterator[Pod]:
        """In order of arrival."""
        return iter(self.by_uid.values())

    def find(self, namespace: str, name: str, uid: str = "") -> Pod:
        pod = self._by_name.get(namespace, {}).get(name)
        if pod is None:
            raise NotFound(f"pod {namespace}/{name} not found")
        if uid and uid != pod.uid:
            raise WrongState(f"pod {pod} is another pod by now, with uid {pod.uid}")
        return pod

    def select(self, namespace: str, selector: Selector) -> list[Pod]:
        pods = self._by_name.get(namespace, {}).values()
        families: set[Family] = {pod.shape.family for pod in pods}
        matching = {family for family in families if selector.matches(family.labels)}
        return [pod for pod in pods if pod.shape.family in matching]

    def create(
        self,
        submissions: Sequence[Submission],
        scheduling_classes: Sequence[SchedulingClass],
        now: float,
    ) -> list[Pod]:
        """All or none. The pods are in no queue yet."""
        pods = []
        catalog, names = self.catalog, self.names(submissions)
        uids = new_uids(self._rng, now, len(names))
        for each, name, uid, scheduling_class in zip(
            submissions, names, uids, scheduling_classes, strict=True
        ):
            entry = catalog.acquire(each.template)
            shape = catalog.with_class(entry.shape, scheduling_class)
            pod = Pod(self._last_arrival + 1, uid, name, entry, shape, now)
            self.index(pod)
            self._changes.pods[pod] = None
            pods.append(pod)
        return pods

    def arrive(self, stored: int | None = None) -> int:
        """A job's place in the order of arrival: a new one, or one that is taken up again."""
        self._last_arrival = max(self._last_arrival, stored) if stored else self._last_arrival + 1
        return self._last_arrival

    def has(self, namespace: str, name: str) -> bool:
        return name in self._by_name.get(namespace, ())

    def replace_template(
        self, pod: Pod, template: Template, scheduling_class: SchedulingClass
    ) -> None:
        """For a pod that is in no queue and on no node."""
        catalog, earlier = self.catalog, pod.template
        pod.template = catalog.acquire(template)
        catalog.release(earlier)
        pod.shape = catalog.with_flags(
            catalog.with_class(pod.template.shape, scheduling_class), pod.attempts
        )
        self._changes.pods[pod] = None

    def index(self, pod: Pod) -> None:
        self._last_arrival = max(self._last_arrival, pod.arrival)
        self.by_uid[pod.uid] = self._by_name.setdefault(pod.shape.namespace, {})[pod.name] = pod

    def note_finished(self, pod: Pod, restored: bool = False) -> None:
        """The pod has finished."""
        self.finished.add(pod, restored)
        if pod.status_reason.reason == "Drained":
            self.drained_pods[pod.shape.family] += 1

    def remove(self, pod: Pod) -> None:
        """Drop a finished pod's record."""
        names = self._by_name[pod.shape.namespace]
        del names[pod.name], self.by_uid[pod.uid]
        if not names:
            del self._by_name[pod.shape.namespace]
        self.finished.discard(pod)
        if pod.status_reason.reason == "Drained":
            self.drained_pods -= Counter([pod.shape.family])
        self.catalog.release(pod.template)
        pod.removed = True
        if job := pod.shape.job:
            job.pods.pop(pod, None)
        self._changes.pods[pod] = None

    def names(self, submissions: Sequence[Submission]) -> list[str]:
        """Those stated, and new ones for the prefixes. Raises AlreadyExists."""
        taken = {(s.template.namespace, s.name) for s in submissions if not s.generate}
        names = []
        for index, (template, name, generate) in enumerate(submissions):
            namespace = template.namespace
            existing = self._by_name.get(namespace, ())
            if generate:
                prefix = name
                while (name := generated_name(self._rng, prefix)) in existing or (
                    (namespace, name) in taken
                ):
                    pass
                taken.add((namespace, name))
            elif name in existing:
                raise AlreadyExists(
                    f"pods[{index}].metadata.name: pod {namespace}/{name} already exists; "
                    "delete it or choose another name"
                )
            names.append(name)
        return names
