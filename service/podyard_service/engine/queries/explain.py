"""How every node fares for one pod, and why."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import numpy as np

from podyard.v1.explanation_pb2 import Explanation, NodeVerdict
from podyard_service.engine.core import Engine
from podyard_service.engine.framework.interface import Event, Reach
from podyard_service.engine.framework.ranking import highest
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.scheduling.decisions import GangWait
from podyard_service.engine.scheduling.exclusions import diagnose, union
from podyard_service.engine.scheduling.trial import Trial
from podyard_service.engine.state.columns import Mask, Numbers, Rows
from podyard_service.engine.state.view import OneNode, View


@contextmanager
def set_aside(engine: Engine, pod: Pod, now: float = 0.0) -> Iterator[None]:
    """Inside the block the pod holds no node, so that it is not in its own way."""
    shape, job = pod.shape, pod.shape.job
    if engine.reservations.blocked:
        engine.reservations.current(now)
    with Trial(engine.cluster, engine.pods.catalog, 0) as trial:
        if pod.node:
            trial.lift(pod)
            trial.callback(setattr, pod, "shape", shape)
            pod.shape = engine.pods.catalog.marked(shape, pod.attempts[:-1])
        for each in job.live if job and job.is_gang and not job.under_way else [pod]:
            if each.nominated:
                trial.nominate(each, None)
        yield


class Survey:
    """Read it before the engine changes. Raises whatever a plugin raises."""

    def __init__(self, engine: Engine, pod: Pod, now: float = 0.0) -> None:
        decider, job = engine.decider, pod.shape.job
        holdup = decider.holdup(pod, now) if pod.queue or not pod.attempts else None
        self.holdup = holdup.verdict.message if holdup else ""
        self._gang_victims: list[Pod] | None = None
        if job and job.is_gang and pod.queue and not job.under_way:
            self._gang_victims = []
            if not holdup and isinstance(gang := decider.decide_gang(job, now, False), GangWait):
                self.holdup = gang.diagnosis.verdict.message
                self._gang_victims = [v for c in (gang.preempt or {}).values() for v in c.victims]
        self._fences = decider.fences(pod, now, renew=False)
        ranking = engine.rankings.of(pod.shape)
        self._plan = plan = ranking.plan
        self.feasible, self._totals = ranking.standings()
        feasible, barred = View(self.feasible), union(self._fences)
        usable = np.ones(feasible.size, bool) if barred is None else ~barred[self.feasible]
        self.feasible, self._totals = self.feasible[usable], self._totals[usable]
        self.best = highest(self.feasible, self._totals)
        self.message, self.preemption = "", None
        if not len(self.feasible):
            self.message = diagnose(pod, ranking, self._fences).verdict.message
            if not holdup and self._gang_victims is None:
                self.preemption = engine.preemption.choose(plan, pod.shape, engine.rng, now, barred)
        self._scores: dict[str, Numbers] = {}  # for the feasible rows
        for plugin, (weight, scorer) in plan.scorers.items() if len(self.feasible) else ():
            scores = weight * scorer.score(feasible)[usable]
            self._scores[plugin.name] = self._scores.get(plugin.name, 0) + scores

    def names(self, rows: Rows) -> list[str]:
        nodes = self._plan.cluster.rows
        return [node.name for row in rows if (node := nodes[row])]

    def explanation(
        self, only: Collection[str] = (), skip: int = 0, most: int = 2**31, size: int = 2**62
    ) -> Explanation:
        """Lists at most `most` nodes, and stops once they take `size` bytes."""
        plan, misses = self._plan, self._misses()
        answer = Explanation(
            total_nodes=len(plan.cluster.nodes),
            feasible_nodes=len(self.feasible),
            best_nodes=len(self.best),
            message=self.message,
            holdup=self.holdup,
            victims=sorted(map(str, self._gang_victims or ())),
            scheduler_name=plan.shape.family.profile,
        )
        if self.message and len(misses) and not plan.refusals:
            answer.nearest_miss = self.names(misses[:1])[0]
        if self.preemption:
            answer.nominated_node_name = self.preemption.node.name
            answer.victims.extend(sorted(map(str, self.preemption.victims)))
        places = {row: index for index, row in enumerate(self.feasible.tolist())}
        rows = np.concatenate([self.feasible[np.argsort(-self._totals, kind="stable")], misses])
        listed = zip(rows.tolist(), self.names(rows), strict=True)
        for row, name in [each for each in listed if not only or each[1] in only][skip:][:most]:
            verdict = answer.nodes.add(name=name)
            if row in places:
                verdict.scores.update({k: int(v[places[row]]) for k, v in self._scores.items()})
                verdict.total = int(self._totals[places[row]])
            else:
                self._object(verdict, row)
            if (size := size - verdict.ByteSize()) < 0:
                break
        return answer

    def _misses(self) -> Rows:
        """Rejected rows, nearest first. What a node is lasts longer than its taints or its pods."""
        plan, view = self._plan, self._plan.everywhere
        lasting, objections, shortfall = view.filled(0), view.filled(0), view.filled(0)
        for plugin, rule in plan.filters.items():
            rejected: Mask = np.zeros(view.size, bool)
            for each in plan.passes(view):
                for rejection in rule.check(each):
                    rejected = rejected | rejection.nodes
            if rule.reach is Reach.NODE:
                lasting += rejected * (1 if plugin.wakes_on == Event.NODE_TAINTS else 100)
            objections += rejected
            shortfall += rejected * rule.shortfall(plan.passes(view)[0])
        order = np.lexsort((shortfall, objections, lasting))
        missed = plan.cluster.present.copy()
        missed[self.feasible] = False
        return order[missed[order]]

    def _object(self, verdict: NodeVerdict, row: int) -> None:
        plan, node = self._plan, OneNode(row)
        counted = [plugin for plugin, rejection in plan.judge(node) if rejection.nodes[0]][:1]
        for plugin in plan.order:
            if plugin in plan.refusals:
                verdict.objections.add(plugin=plugin.name, reasons=[plan.refusals[plugin]])
        for plugin in dict.fromkeys((*counted, *plan.order)):
            rule = plan.filters.get(plugin)
            for view in plan.passes(node):
                if rule and (
                    reasons := [each.reason for each in rule.check(view) if each.nodes[0]]
                ):
                    verdict.objections.add(
                        plugin=plugin.name, reasons=reasons, detail=rule.detail(view)
                    )
                    break
        for fence in self._fences:
            if fence.nodes[row]:
                verdict.objections.add(plugin=fence.name, reasons=[fence.reason])
