"""Follows the engine's changes, and keeps what the measures need."""

from collections import Counter, defaultdict
from typing import NamedTuple

from podyard.v1 import job_pb2, pod_pb2
from podyard_service.engine.core import Engine
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.charges import charge_of
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Attempt, Phase, Pod
from podyard_service.engine.model.shape import DEFAULT_QUEUE
from podyard_service.simulator.amounts import capacity_of
from podyard_service.simulator.fairness import entitlements, fairness
from podyard_service.simulator.workload import Item, Workload, node_of
from podyard_service.simulator.workload_loader import WorkloadLoader

_EVICTIONS = {
    pod_pb2.CAUSE_PREEMPTED: "preempted",
    pod_pb2.CAUSE_RECLAIMED: "reclaimed",
    pod_pb2.CAUSE_GANG_STOPPED: "gang_stopped",
    pod_pb2.CAUSE_TAINTED: "tainted",
}
_RESULTS = (pod_pb2.CAUSE_SUCCEEDED, pod_pb2.CAUSE_TIMED_OUT)

Task = tuple[Job | Pod, int]  # a gang that starts again makes new pods for the same tasks


class Sample(NamedTuple):
    """The state of the cluster from one time until the next sample."""

    time: float
    used: tuple[int, ...]  # in the order of the capacity
    waiting: int
    fairness: float | None


class Eviction(NamedTuple):
    """An attempt that was evicted during the run."""

    time: float
    cause: str
    tenant: str
    lost: float  # the seconds that the attempt had run


class Start(NamedTuple):
    """The first start of a job's first task, or of a plain pod."""

    time: float
    wait: float


class Recorder:
    """Records a run's samples, waits, evictions and results.

    A tenant is a queue or, if all work is in one queue, a namespace.

    Invariants:
    - No two samples have the same time, and each differs from the one before in more than its time.
    - A task has at most one wait, which ends at its first start.
    - `starts` has no job or pod that had started before the run.
    """

    def __init__(self, engine: Engine, workload: Workload, loader: WorkloadLoader) -> None:
        self.capacity = capacity_of(engine.queries.nodes().values())
        self.samples: list[Sample] = []
        self.tasks: Counter[str] = Counter()  # by tenant
        self.waits: dict[str, list[float]] = defaultdict(list)
        self.starts: dict[Job | Pod, Start] = {}  # of the jobs, and the pods that belong to none
        self.evictions: list[Eviction] = []
        self.succeeded: set[Task] = set()
        self.failed: set[Task] = set()
        self.arrived = self.progress_count = 0
        self.last_progress_at = self._start = workload.start
        self.by_queue = len(set(map(_queue, (*workload.arriving, *workload.present)))) > 1
        self._engine = engine
        self._loader = loader
        self._begun: set[Task] = set()
        self._begun_earlier = {
            job
            for job in loader.items
            if isinstance(job, Job) and (job.bound or job.status.succeeded or job.status.failed)
        }
        self._bound: dict[Pod, Attempt] = {}
        self._queued: set[Pod] = set()
        self._backlog: Counter[str] = Counter()  # queued pods, by tenant
        self._held: dict[str, Counter[str]] = defaultdict(Counter)
        self._used: Counter[str] = Counter()
        self._waiting_of: dict[Job, int] = {}
        self._waiting = 0
        self._leaving = {
            pod.uid for pod in engine.queries.pods() if pod.node and pod.attempts[-1].eviction
        }
        for item in loader.items.values():
            self.arrive(item, workload.start)
        for item in workload.present:
            if isinstance(message := item.message, pod_pb2.Pod) and node_of(message):
                pod = engine.queries.pod(message.metadata.namespace or "default", item.name)
                if pod.node:
                    self._begun.add(_task(pod))

    @property
    def started(self) -> int:
        return len(self._begun)

    def arrive(self, item: Item, now: float) -> None:
        tenant = _queue(item) if self.by_queue else item.message.metadata.namespace or "default"
        self.tasks[tenant] += tasks_in(item)
        self.arrived += tasks_in(item)
        self._note_progress(now)

    def note(self, changes: Changes, now: float) -> None:
        """Record one step's changes, and take a sample."""
        for evict in changes.evicts:
            pod = self._engine.queries.pod_with_uid(evict.uid)
            if evict.uid in self._leaving:  # it was told before the start
                self._leaving.remove(evict.uid)
            elif pod and (cause := _EVICTIONS.get(evict.eviction.cause)):
                lost = now - pod.attempts[-1].bound_at
                self.evictions.append(Eviction(now, cause, self._tenant(pod), lost))
        for pod in changes.pods:
            self._follow(pod, now)
        for job in changes.jobs:
            self._waiting += job.status.waiting - self._waiting_of.get(job, 0)
            self._waiting_of[job] = job.status.waiting
        used = tuple(self._used[resource] for resource in self.capacity)
        sample = Sample(now, used, self._waiting, self._fairness())
        if self.samples and self.samples[-1].time == now:
            self.samples.pop()
        if not self.samples or self.samples[-1]._replace(time=now) != sample:
            self.samples.append(sample)

    def reasons(self) -> Counter[str]:
        """Why the tasks that still wait do so."""
        found = Counter(p.status_reason.message for p in self._queued if not p.shape.job)
        for job, waiting in self._waiting_of.items():
            found[job.status.message] += waiting
        del found[""]
        return +found

    def _follow(self, pod: Pod, now: float) -> None:
        tenant = self._tenant(pod)
        job = pod.shape.job
        if (attempt := self._bound.get(pod)) and attempt.ended_at is not None:
            del self._bound[pod]
            self._hold(pod, tenant, -1)
            if attempt.cause in _RESULTS and not (job and job.spec.keep_running):
                self._note_progress(now)
        if pod.node and pod not in self._bound:
            self._bound[pod] = pod.attempts[-1]
            self._hold(pod, tenant, 1)
            if _task(pod) not in self._begun:
                self._begun.add(_task(pod))
                wait = now - (self._start + self._loader.item_of(pod).arrival)
                self.waits[tenant].append(wait)
                if job not in self._begun_earlier:
                    self.starts.setdefault(job or pod, Start(now, wait))
                self._note_progress(now)
        step = bool(pod.sub_queue) - (pod in self._queued)  # 1 if it has joined, -1 if it has left
        if step:
            self._queued ^= {pod}
            self._backlog[tenant] += step
            if not job:
                self._waiting += step
        if pod.finished_at is not None and not pod.removed and not (job and job.spec.keep_running):
            self.succeeded.discard(_task(pod))
            if pod.phase is Phase.SUCCEEDED:
                self.succeeded.add(_task(pod))
            else:
                self.failed.add(_task(pod))
            self._note_progress(now)

    def _hold(self, pod: Pod, tenant: str, sign: int) -> None:
        for resource, amount in charge_of(pod.shape).items():
            self._used[resource] += sign * amount
            self._held[tenant][resource] += sign * amount

    def _fairness(self) -> float | None:
        if not self._queued or len(self.tasks) < 2:
            return None
        shares = {}
        for tenant in self.tasks:
            held = self._held[tenant]
            share = max((held[r] / amount for r, amount in self.capacity.items()), default=0.0)
            if share or self._backlog[tenant]:
                shares[tenant] = share
        if self.by_queue:
            due = entitlements(self._engine.queries.queues(), shares)
            shares = {tenant: share / due[tenant] for tenant, share in shares.items()}
        return fairness(shares, [tenant for tenant in shares if self._backlog[tenant]])

    def _tenant(self, pod: Pod) -> str:
        return pod.shape.queue_name if self.by_queue else pod.shape.namespace

    def _note_progress(self, now: float) -> None:
        self.last_progress_at = now
        self.progress_count += 1


def tasks_in(item: Item) -> int:
    """How many tasks an item brings. Of a job from a dump, only the unfinished ones count."""
    if isinstance(message := item.message, pod_pb2.Pod):
        return 1
    if message.status.arrival:
        return message.status.waiting + message.status.bound
    return sum(group.count if group.HasField("count") else 1 for group in message.spec.tasks)


def _queue(item: Item) -> str:
    message = item.message
    pod = message.spec.tasks[0].template if isinstance(message, job_pb2.Job) else message
    return pod.spec.queue or DEFAULT_QUEUE


def _task(pod: Pod) -> Task:
    return pod.shape.job or pod, pod.index
