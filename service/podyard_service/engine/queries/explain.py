"""Explain: how every node fares for one pod, and why."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from podyard.v1.explanation_pb2 import Explanation, NodeVerdict
from podyard_service.engine.errors import PluginError
from podyard_service.engine.framework.interface import Event, Reach
from podyard_service.engine.framework.plugin_errors import plugin_calls
from podyard_service.engine.framework.ranking import highest
from podyard_service.engine.model.candidate import Candidate
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.parts import Parts
from podyard_service.engine.scheduling.decisions import GangWait
from podyard_service.engine.scheduling.exclusions import diagnose_pod, union
from podyard_service.engine.scheduling.trial import Trial
from podyard_service.engine.state.columns import Mask, Numbers, Rows
from podyard_service.engine.state.view import OneNode, View


class NodePage(NamedTuple):
    """Which nodes an explanation lists: the best come first, and then the nearest misses."""

    names: Collection[str] = ()  # if there are any, only these
    skip: int = 0
    most: int = 2**31
    most_bytes: int = 2**62


def explain(
    parts: Parts, pod: Pod, now: float, page: NodePage, without: Iterable[Pod]
) -> Explanation:
    """What a try of the pod would find, if the pods in `without` held no nodes."""
    try:
        if parts.reservations.waiting_for_room:
            parts.reservations.current(now)  # it cannot be renewed inside the trial
        with Trial(parts.cluster, parts.catalog, 0) as trial:
            for each in without:
                _set_aside(parts, trial, each)
            return _Explainer(parts, pod, now).explanation(page)
    except PluginError:
        parts.rankings.forget(pod.shape)
        raise


def _set_aside(parts: Parts, trial: Trial, pod: Pod) -> None:
    """Take a pod off its node, and withdraw its nomination or those of its whole waiting gang."""
    shape, job = pod.shape, pod.shape.job
    if pod.node:
        trial.remove_pod(pod)
        trial.callback(setattr, pod, "shape", shape)
        pod.shape = parts.catalog.with_flags(shape, pod.attempts[:-1])
    together = job.live_pods if job and job.gang_waiting else [pod]
    for each in together:
        if each.nominated:
            trial.nominate(each, None)


class _Explainer:
    """One pod's filters and scores on every node. It is valid until the cluster changes."""

    def __init__(self, parts: Parts, pod: Pod, now: float) -> None:
        decider, job = parts.decider, pod.shape.job
        blocked = None
        if pod.sub_queue or not pod.attempts:
            blocked = decider.blocked_by(pod, now)
        self._holdup = blocked.status_reason.message if blocked else ""

        in_waiting_gang = bool(job and job.gang_waiting and pod.sub_queue)
        self._gang_victims: list[Pod] = []
        if job and in_waiting_gang and not blocked:
            decision = decider.place_gang(job, now, renew=False)
            if isinstance(decision, GangWait):
                self._holdup = decision.diagnosis.status_reason.message
                for candidate in (decision.preempt or {}).values():
                    self._gang_victims += candidate.victims

        self._exclusions = decider.exclusions(pod, now, renew=False)
        excluded = union(self._exclusions)
        ranking = parts.rankings.of(pod.shape)
        self._rules = rules = ranking.rules
        passing, totals = ranking.feasible_scores()
        allowed = np.ones(len(passing), bool) if excluded is None else ~excluded[passing]
        self._feasible: Rows = passing[allowed]
        self._totals: Numbers = totals[allowed]

        self._message = ""  # why no node is feasible
        self._preemption: Candidate | None = None
        self._scores: dict[str, list[int]] = {}  # by plugin, for each feasible row
        if len(self._feasible):
            self._scores = self._scores_by_plugin(passing, allowed)
        else:
            self._message = diagnose_pod(pod, ranking, self._exclusions).status_reason.message
            if not blocked and not in_waiting_gang:
                self._preemption = parts.preemption.choose(
                    rules, pod.shape, parts.rng, now, excluded
                )

    def explanation(self, page: NodePage) -> Explanation:
        rules, misses = self._rules, self._misses()
        answer = Explanation(
            total_nodes=len(rules.cluster.nodes),
            feasible_nodes=len(self._feasible),
            best_nodes=len(highest(self._feasible, self._totals)),
            message=self._message,
            holdup=self._holdup,
            victims=sorted(map(str, self._gang_victims)),
            scheduler_name=rules.shape.family.profile,
        )
        if self._message and len(misses) and not rules.prefilter_failures:
            answer.nearest_miss = rules.cluster.node_at(misses[0]).name
        if self._preemption:
            answer.nominated_node_name = self._preemption.node.name
            answer.victims.extend(sorted(map(str, self._preemption.victims)))

        index_of = {row: index for index, row in enumerate(self._feasible.tolist())}
        best_first = self._feasible[np.argsort(-self._totals, kind="stable")]
        nodes = list(map(rules.cluster.node_at, [*best_first.tolist(), *misses.tolist()]))
        if page.names:
            nodes = [node for node in nodes if node.name in page.names]
        used = 0
        for node in nodes[page.skip :][: page.most]:
            verdict = answer.nodes.add(name=node.name)
            if (index := index_of.get(node.row)) is not None:
                verdict.scores.update({name: each[index] for name, each in self._scores.items()})
                verdict.total = int(self._totals[index])
            else:
                self._add_objections(verdict, node.row)
            used += verdict.ByteSize()
            if used > page.most_bytes:
                break
        return answer

    def _scores_by_plugin(self, passing: Rows, allowed: Mask) -> dict[str, list[int]]:
        """Weighted scores of the allowed rows. As in a try, scorers see all the passing rows."""
        view = View(passing)
        sums: dict[str, Numbers] = {}
        with plugin_calls:
            for plugin, (weight, scorer) in self._rules.scorers.items():
                scores = weight * scorer.score(view)[allowed]
                sums[plugin.name] = sums.get(plugin.name, 0) + scores
            return {name: list(map(int, scores.tolist())) for name, scores in sums.items()}

    def _misses(self) -> Rows:
        """The rejected rows, nearest miss first.

        What a node is lasts longer than its taints, and those last longer than its pods.
        """
        rules, view = self._rules, self._rules.everywhere
        views = rules.views_to_check(view)
        lasting, objections, shortfall = view.filled(0), view.filled(0), view.filled(0)
        for plugin, rule in rules.filters.items():
            rejected: Mask = np.zeros(view.size, bool)
            with plugin_calls:
                for each in views:
                    for rejection in rule.check(each):
                        np.logical_or(rejected, rejection.nodes, rejected)
                shortfall += rejected * rule.shortfall(views[0])
            if rule.reach is Reach.NODE:
                lasting += rejected * (1 if plugin.wakes_on == Event.NODE_TAINTS else 100)
            objections += rejected
        order = np.lexsort((shortfall, objections, lasting))
        missed = rules.cluster.present.copy()
        missed[self._feasible] = False
        return order[missed[order]]

    def _add_objections(self, verdict: NodeVerdict, row: int) -> None:
        """List all that rejects a node, beginning with the filter that its pod's reason counts."""
        rules, node = self._rules, OneNode(row)
        for plugin in rules.filter_order:
            if plugin in rules.prefilter_failures:
                reasons = [rules.prefilter_failures[plugin]]
                verdict.objections.add(plugin=plugin.name, reasons=reasons)
        counted = [plugin for plugin, rejection in rules.rejections(node) if rejection.nodes[0]]
        for plugin in dict.fromkeys((*counted[:1], *rules.filter_order)):
            if not (rule := rules.filters.get(plugin)):
                continue
            for view in rules.views_to_check(node):
                with plugin_calls:
                    if reasons := [each.reason for each in rule.check(view) if each.nodes[0]]:
                        detail = rule.detail(view)
                        verdict.objections.add(plugin=plugin.name, reasons=reasons, detail=detail)
                        break
        for exclusion in self._exclusions:
            if exclusion.nodes[row]:
                verdict.objections.add(plugin=exclusion.by, reasons=[exclusion.reason])
