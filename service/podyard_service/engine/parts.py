"""The engine's parts, and how they are wired together."""

from collections.abc import Mapping
from copy import copy
from functools import partial
from random import Random

from podyard_service.engine.framework.hooks import ReadsGpuDemand
from podyard_service.engine.framework.profile import Profile
from podyard_service.engine.framework.ranking_cache import RankingCache
from podyard_service.engine.jobs.commands import JobCommands
from podyard_service.engine.jobs.controller import JobController
from podyard_service.engine.lifecycle.class_resolver import ClassResolver
from podyard_service.engine.lifecycle.node_controller import NodeController
from podyard_service.engine.lifecycle.object_controller import ObjectController
from podyard_service.engine.lifecycle.past_use_ledger import PastUseLedger
from podyard_service.engine.lifecycle.pod_index import PodIndex
from podyard_service.engine.lifecycle.pod_lifecycle import PodLifecycle
from podyard_service.engine.lifecycle.timeouts import Timeouts
from podyard_service.engine.lifecycle.unreachable_nodes import UnreachableNodes
from podyard_service.engine.lifecycle.usage import UsageLedger
from podyard_service.engine.model.allowance import Allowance
from podyard_service.engine.model.catalog import Catalog
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.planner.context import PlannerContext
from podyard_service.engine.planner.plan import Plan
from podyard_service.engine.planner.replanner import Replanner
from podyard_service.engine.planner.reserver import Reserver
from podyard_service.engine.preemption.disruption_budgets import DisruptionBudgets
from podyard_service.engine.preemption.evaluator import PreemptionEvaluator
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.scheduling.applier import Applier
from podyard_service.engine.scheduling.cycle import SchedulingCycle
from podyard_service.engine.scheduling.decider import Decider
from podyard_service.engine.scheduling.reclaim_deadlines import ReclaimDeadlines
from podyard_service.engine.settings import EngineSettings
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.reservations import Reservations
from podyard_service.engine.state.turns import Turns


class Parts:
    """One of each of the engine's parts. Only `Engine`, its queries and its loaders see this."""

    def __init__(
        self, profiles: Mapping[str, Profile], rng: Random, settings: EngineSettings
    ) -> None:
        self.profiles = profiles
        self.rng = rng

        # What is known.
        self.changes = changes = Changes()
        new_allowance = partial(Allowance, changes, settings.slice_weight)
        self.catalog = catalog = Catalog(changes)
        self.cluster = cluster = Cluster()
        self.pods = pods = PodIndex(catalog, rng, settings.finished_pods)
        self.turns = turns = Turns(cluster.queue_tree)
        self.reservations = reservations = Reservations(turns)
        self.queue = queue = SchedulingQueue(cluster, reservations, turns, changes, new_allowance())
        self.ledger = ledger = UsageLedger(changes)
        self.past_use = past_use = PastUseLedger(cluster, changes)
        self.unreachable = unreachable = UnreachableNodes(cluster, settings.node_lease)
        cluster.gpu_demand.profiles = frozenset(
            name
            for name, profile in profiles.items()
            if any(isinstance(plugin, ReadsGpuDemand) for plugin, _ in profile.scorers)
        )

        # What changes it.
        self.resolver = resolver = ClassResolver(cluster, profiles)
        self.lifecycle = lifecycle = PodLifecycle(cluster, pods, queue, ledger, past_use, changes)
        self.timeouts = Timeouts(pods, queue, lifecycle, unreachable, new_allowance)
        self.job_controller = job_controller = JobController(
            pods, queue, lifecycle, changes, settings.finished_pods, new_allowance
        )
        self.job_commands = JobCommands(
            cluster, pods, lifecycle, resolver, job_controller, changes, rng
        )
        self.objects = objects = ObjectController(
            cluster, queue, job_controller.unfinished, changes, rng
        )
        self.nodes = NodeController(cluster, queue, lifecycle, unreachable, objects, changes, rng)

        # What schedules.
        self.rankings = rankings = RankingCache(cluster, profiles)
        self.budgets = budgets = DisruptionBudgets(
            cluster, queue.waiting_by_family, pods.drained_pods
        )
        self.preemption = preemption = PreemptionEvaluator(cluster, budgets)
        self.planner_context = context = PlannerContext(
            cluster, catalog, rankings, queue.nominator, job_controller.unfinished
        )
        self.plan = plan = Plan(reservations, queue, job_controller, changes)
        reserver = Reserver(context, reservations, plan, turns, queue, pods)
        replanner = Replanner(context, reservations, plan, queue, job_controller)
        self.decider = Decider(context, reservations, queue, preemption, budgets, rng)
        self.reclaim_deadlines = deadlines = ReclaimDeadlines(cluster, rankings, lifecycle)
        applier = Applier(
            cluster, queue, lifecycle, objects, job_controller, plan, reserver, deadlines, changes
        )
        self.cycle = SchedulingCycle(
            queue, rankings, self.decider, applier, job_controller, plan, replanner, changes
        )

    def copy_of_rng(self) -> Random:
        """For a query, which must not use up the numbers that the next tries will draw."""
        return copy(self.rng)
