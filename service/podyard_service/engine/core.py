"""The engine: its parts, and the commands that span them."""

from collections.abc import Callable, Mapping, Sequence
from random import Random

from podyard.v1 import job_pb2
from podyard_service.engine.errors import Exhausted, Invalid, WrongState
from podyard_service.engine.framework.hooks import ReadsGpuDemand
from podyard_service.engine.framework.profile import Profile
from podyard_service.engine.framework.ranking_cache import RankingCache
from podyard_service.engine.jobs.commands import JobCommands
from podyard_service.engine.jobs.controller import JobController
from podyard_service.engine.jobs.reservations import Reservations
from podyard_service.engine.lifecycle.node_controller import NodeController
from podyard_service.engine.lifecycle.object_controller import ObjectController
from podyard_service.engine.lifecycle.pod_index import PodIndex
from podyard_service.engine.lifecycle.pod_lifecycle import PodLifecycle
from podyard_service.engine.lifecycle.unreachable_nodes import UnreachableNodes
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.pod import Pod, SubQueue
from podyard_service.engine.model.priorities import resolve_priority
from podyard_service.engine.model.shape import Family, SchedulingClass
from podyard_service.engine.model.submissions import JobSubmission, Submission
from podyard_service.engine.model.template import ParsedSpec, Template
from podyard_service.engine.preemption.disruption_budgets import DisruptionBudgets
from podyard_service.engine.preemption.evaluator import PreemptionEvaluator
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.scheduling.cycle import SchedulingCycle
from podyard_service.engine.scheduling.decider import Decider
from podyard_service.engine.settings import EngineSettings
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.queue_rules import admit_to_queue, check_rank

_SWEPT_AT_A_TIME = 32


class Engine:
    """Apply commands, call `schedule`, then take `changes`, commit them and publish them.

    A command that raises a Refusal has changed nothing. After any other exception the engine's
    state is in doubt, and it must be dropped.
    """

    def __init__(
        self, profiles: Mapping[str, Profile], rng: Random, settings: EngineSettings | None = None
    ) -> None:
        self.settings = settings = settings or EngineSettings()
        self.profiles = profiles
        self.rng = rng
        self.changes = changes = Changes()
        self.cluster = cluster = Cluster()
        cluster.gpu_demand.profiles = frozenset(
            name
            for name, each in profiles.items()
            if any(isinstance(p, ReadsGpuDemand) for p, _ in each.scorers)
        )
        self.pods = PodIndex(changes, rng, settings.finished_pods)
        self.queue = queue = SchedulingQueue(cluster, changes)
        unreachable = UnreachableNodes(cluster, settings.node_lease)
        self.lifecycle = lifecycle = PodLifecycle(cluster, self.pods, queue, unreachable, changes)
        self.job_controller = controller = JobController(
            self.pods, queue, lifecycle, changes, settings.finished_pods
        )
        self.jobs = JobCommands(cluster, self.pods, queue, lifecycle, controller, changes, rng)
        self.objects = ObjectController(cluster, queue, controller.unfinished, changes, rng)
        self.nodes = NodeController(cluster, queue, lifecycle, self.objects, changes, rng)
        self.budgets = DisruptionBudgets(cluster, queue.waiting_by_family, self.pods.drained_pods)
        self.rankings = rankings = RankingCache(cluster, profiles)
        self.preemption = PreemptionEvaluator(cluster, self.budgets, queue.reconsider_guarantees)
        self.reservations = Reservations(cluster, rankings, self.preemption.bound_pods, queue)
        choosing = rankings, self.preemption, self.reservations
        self.decider = Decider(cluster, self.pods.catalog, *choosing, queue, rng)
        self.cycle = SchedulingCycle(
            cluster,
            *choosing,
            self.decider,
            queue,
            lifecycle,
            controller,
            self.objects,
            changes,
            rng,
        )

    def admit(self, parsed: ParsedSpec) -> SchedulingClass:
        """The part of admission that depends on the configuration and on objects."""
        self.check_profile(parsed.family)
        time_limit = admit_to_queue(parsed, self.cluster.queue_tree)
        priority, preempts, *_ = resolve_priority(parsed, self.cluster.objects)
        return parsed.scheduling_class(priority, preempts, time_limit)

    def rerank(self, parsed: ParsedSpec) -> SchedulingClass:
        """For a pod or a job that is admitted already. Only the first two fields count."""
        check_rank(parsed, self.cluster.queue_tree)
        return resolve_priority(parsed, self.cluster.objects)

    def admit_all(self, submissions: Sequence[Submission]) -> list[SchedulingClass]:
        known: dict[ParsedSpec, SchedulingClass] = {}
        scheduling_classes = []
        for index, (template, _, _) in enumerate(submissions):
            scheduling_class = known.get(template.parsed)
            if scheduling_class is None:
                try:
                    scheduling_class = known[template.parsed] = self.admit(template.parsed)
                except Invalid as error:
                    raise error.within(f"pods[{index}]") from None
            scheduling_classes.append(scheduling_class)
        return scheduling_classes

    def submit(self, submissions: Sequence[Submission], now: float) -> list[Pod]:
        self._check_room(len(submissions))
        pods = self.pods.create(submissions, self.admit_all(submissions), now)
        learn = self.cluster.gpu_demand.note
        for pod in pods:
            learn(pod.shape.family, pod.shape.resources)
            self.queue.add(pod, SubQueue.ACTIVE)
        return pods

    def submit_jobs(
        self, submissions: Sequence[JobSubmission], now: float, dry_run: bool = False
    ) -> list[job_pb2.Job]:
        prepared = self.jobs.prepare(submissions, self._admit_task)
        gangs = (each.message.spec for each in prepared if each.message.spec.HasField("gang"))
        members = sum(group.count for spec in gangs for group in spec.tasks)
        self._check_room(self.job_controller.unfinished.total() + len(prepared) + members)
        if not dry_run:
            self.jobs.add(prepared, now)
        return [each.message for each in prepared]

    def update(self, pod: Pod, template: Template, rerank: bool) -> None:
        """Give a waiting pod a new template. It keeps its place among pods of its priority."""
        if not pod.sub_queue:
            raise WrongState(f"pod {pod} is {'bound' if pod.node else 'finished'}, not waiting")
        if pod.shape.job:
            raise WrongState(f"pod {pod} is a task of job {pod.shape.job}; update the job")
        parsed, scheduling_class = template.parsed, pod.shape.scheduling_class
        admit_to_queue(
            parsed._replace(priority=None, priority_class="", time_limit=0), self.cluster.queue_tree
        )
        if rerank:
            new = self.rerank(parsed)
            scheduling_class = scheduling_class._replace(
                priority=new.priority, preempts=new.preempts
            )
        # A pause that keeps two attempts apart must run its course.
        pause = pod.backoff_until if pod.template.parsed.at_most_once else None
        self.queue.remove(pod)
        self.pods.replace_template(pod, template, scheduling_class)
        self.queue.add(pod, SubQueue.ACTIVE if pause is None else SubQueue.BACKOFF, pause)

    def restore(self, pod: Pod, nominated: str | None = None) -> None:
        """Take up a stored pod. All else comes first, then pods in order of arrival."""
        pod.template.users += 1
        self.pods.index(pod)
        if job := pod.shape.job:
            job.pods[pod] = None
            if pod.finished_at is None:
                job.live_pods[pod] = None
        else:
            self.cluster.gpu_demand.note(pod.shape.family, pod.shape.resources)
        if pod.attempts:
            pod.shape = self.pods.catalog.with_flags(pod.shape, pod.attempts)
        if pod.sub_queue:
            self.queue.add(pod, pod.sub_queue, pod.backoff_until)
            if nominated:
                self.queue.nominate(pod, self.cluster.nodes[nominated])
                del self.changes.pods[pod]
        elif pod.attempts and (attempt := pod.attempts[-1]).ended_at is None:
            node = self.cluster.nodes[attempt.node_name]
            self.cluster.add_pod(pod, node)
            if pod.shape.max_duration:
                limit = pod.shape.scheduling_class.time_limit
                self.lifecycle.time_limits.set(pod, attempt.bound_at + limit)
            if attempt.eviction:
                self.lifecycle.grace_periods.set(pod, attempt.eviction.deadline)
            if node.no_execute_taints:
                self.lifecycle.review_taints(pod, node)
        else:
            pod.finished_at = pod.finished_at or pod.created_at
            self.pods.note_finished(pod, restored=True)

    def schedule(
        self,
        now: float,
        proceed: Callable[[], bool] = lambda: True,
        begin: Callable[[], None] = lambda: None,
    ) -> None:
        """Act on the deadlines that have come, then try pods for as long as `proceed` allows."""
        self.lifecycle.time_out(now)
        self.lifecycle.end_grace_periods(now)
        self.lifecycle.evict_tainted(now)
        for pod in self.queue.backoff.due(now):
            self.queue.move(pod, SubQueue.ACTIVE)
        for pod in self.pods.finished.expired(now):
            self.pods.remove(pod)
        self.queue.wake_for_guarantees(now)
        self.cycle.run(now, proceed, begin)
        self.job_controller.collect_garbage(now)

    def sweep(self) -> bool:
        """Give a few more parked shapes a try, in case a plugin left an event undeclared.

        Returns False once all have had theirs.
        """
        return self.queue.sweep(_SWEPT_AT_A_TIME)

    def next_work(self, now: float) -> float | None:
        """When `schedule` next has something to do, if no command comes first."""
        if self.queue.head():
            return now
        deadlines = (
            self.queue.backoff.earliest(),
            self.lifecycle.grace_periods.earliest(),
            self.lifecycle.taint_evictions.earliest(),
            self.cycle.reason_updater.due(),
            self.pods.finished.due(),
            self.lifecycle.time_limits.earliest(),
            self.queue.guarantees_due,
            self.job_controller.due(),
        )
        return min((each for each in deadlines if each is not None), default=None)

    def _admit_task(self, template: Template, in_gang: bool) -> SchedulingClass:
        scheduling_class = self.admit(template.parsed)
        for each in self.profiles[template.parsed.family.profile].extenders if in_gang else ():
            if (
                not each.managed_resources
                or each.managed_resources & template.resources.requests.keys()
            ):
                raise Invalid("spec", "an extender has a say on it, so it cannot be in a gang")
        return scheduling_class

    def _check_room(self, more: int) -> None:
        if self.queue.length + more > (most := self.settings.max_waiting_pods):
            raise Exhausted(f"at most {most} pods may wait; submit these later")

    def check_profile(self, family: Family) -> None:
        if (name := family.profile) not in self.profiles:
            known = ", ".join(sorted(self.profiles))
            raise Invalid("spec.scheduler_name", f"no profile is named {name!r}; there are {known}")
