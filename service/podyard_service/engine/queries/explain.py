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
from podyard_service.engine.scheduling.exclusions import diagnose_pod, union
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
            trial.remove_pod(pod)
            trial.callback(setattr, pod, "shape", shape)
            pod.shape = engine.pods.catalog.with_flags(shape, pod.attempts[:-1])
        for each in job.live_pods if job and job.is_gang and not job.gang_started else [pod]:
            if each.nominated:
                trial.nominate(each, None)
        yield


class Explainer:
    """Read it before the engine changes. Raises whatever a plugin raises."""

    def __init__(self, engine: Engine, pod: Pod, now: float = 0.0) -> None:
        decider, job = engine.decider, pod.shape.job
        holdup = decider.blocking_reason(pod, now) if pod.sub_queue or not pod.attempts else None
        self.blocking_reason = holdup.status_reason.message if holdup else ""
        self._gang_victims: list[Pod] | None = None
        if job and job.is_gang and pod.sub_queue and not job.gang_started:
            self._gang_victims = []
            if not holdup and isinstance(gang := decider.decide_gang(job, now, False), GangWait):
                self.blocking_reason = gang.diagnosis.status_reason.message
                self._gang_victims = [v for c in (gang.preempt or {}).values() for v in c.victims]
        self._exclusions = decider.exclusions(pod, now, renew=False)
        ranking = engine.rankings.of(pod.shape)
        self._rules = rules = ranking.rules
        self.feasible, self._totals = ranking.feasible_scores()
        feasible, excluded = View(self.feasible), union(self._exclusions)
        usable = np.ones(feasible.size, bool) if excluded is None else ~excluded[self.feasible]
        self.feasible, self._totals = self.feasible[usable], self._totals[usable]
        self.best = highest(self.feasible, self._totals)
        self.message, self.preemption = "", None
        if not len(self.feasible):
            self.message = diagnose_pod(pod, ranking, self._exclusions).status_reason.message
            if not holdup and self._gang_victims is None:
                self.preemption = engine.preemption.choose(
                    rules, pod.shape, engine.rng, now, excluded
                )
        self._scores: dict[str, Numbers] = {}  # for the feasible rows
        for plugin, (weight, scorer) in rules.scorers.items() if len(self.feasible) else ():
            scores = weight * scorer.score(feasible)[usable]
            self._scores[plugin.name] = self._scores.get(plugin.name, 0) + scores

    def names(self, rows: Rows) -> list[str]:
        nodes = self._rules.cluster.rows
        return [node.name for row in rows if (node := nodes[row])]

    def explanation(
        self, only: Collection[str] = (), skip: int = 0, most: int = 2**31, size: int = 2**62
    ) -> Explanation:
        """Lists at most `most` nodes, and stops once they take `size` bytes."""
        rules, misses = self._rules, self._misses()
        answer = Explanation(
            total_nodes=len(rules.cluster.nodes),
            feasible_nodes=len(self.feasible),
            best_nodes=len(self.best),
            message=self.message,
            holdup=self.blocking_reason,
            victims=sorted(map(str, self._gang_victims or ())),
            scheduler_name=rules.shape.family.profile,
        )
        if self.message and len(misses) and not rules.prefilter_failures:
            answer.nearest_miss = self.names(misses[:1])[0]
        if self.preemption:
            answer.nominated_node_name = self.preemption.node.name
            answer.victims.extend(sorted(map(str, self.preemption.victims)))
        places = {row: index for index, row in enumerate(self.feasible.tolist())}
        rows = np.concatenate([self.feasible[np.argsort(-self._totals, kind="stable")], misses])
        listed = zip(rows.tolist(), self.names(rows), strict=True)
        for row, name in [each for each in listed if not only or each[1] in only][skip:][:most]:
            node_verdict = answer.nodes.add(name=name)
            if row in places:
                node_verdict.scores.update(
                    {k: int(v[places[row]]) for k, v in self._scores.items()}
                )
                node_verdict.total = int(self._totals[places[row]])
            else:
                self._object(node_verdict, row)
            if (size := size - node_verdict.ByteSize()) < 0:
                break
        return answer

    def _misses(self) -> Rows:
        """Rejected rows, nearest first. What a node is lasts longer than its taints or its pods."""
        rules, view = self._rules, self._rules.everywhere
        lasting, objections, shortfall = view.filled(0), view.filled(0), view.filled(0)
        for plugin, rule in rules.filters.items():
            rejected: Mask = np.zeros(view.size, bool)
            for each in rules.views_to_check(view):
                for rejection in rule.check(each):
                    rejected = rejected | rejection.nodes
            if rule.reach is Reach.NODE:
                lasting += rejected * (1 if plugin.wakes_on == Event.NODE_TAINTS else 100)
            objections += rejected
            shortfall += rejected * rule.shortfall(rules.views_to_check(view)[0])
        order = np.lexsort((shortfall, objections, lasting))
        missed = rules.cluster.present.copy()
        missed[self.feasible] = False
        return order[missed[order]]

    def _object(self, node_verdict: NodeVerdict, row: int) -> None:
        rules, node = self._rules, OneNode(row)
        counted = [plugin for plugin, rejection in rules.rejections(node) if rejection.nodes[0]][:1]
        for plugin in rules.filter_order:
            if plugin in rules.prefilter_failures:
                node_verdict.objections.add(
                    plugin=plugin.name, reasons=[rules.prefilter_failures[plugin]]
                )
        for plugin in dict.fromkeys((*counted, *rules.filter_order)):
            rule = rules.filters.get(plugin)
            for view in rules.views_to_check(node):
                if rule and (
                    reasons := [each.reason for each in rule.check(view) if each.nodes[0]]
                ):
                    node_verdict.objections.add(
                        plugin=plugin.name, reasons=reasons, detail=rule.detail(view)
                    )
                    break
        for exclusion in self._exclusions:
            if exclusion.nodes[row]:
                node_verdict.objections.add(plugin=exclusion.by, reasons=[exclusion.reason])
