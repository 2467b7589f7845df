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
from podyard_service.engine.model.status_reason import Reason
from podyard_service.engine.parts import Parts
from podyard_service.engine.planner.exclusions import ExcludedBy, NodeExclusion, diagnose_pod, union
from podyard_service.engine.planner.trial import Trial
from podyard_service.engine.planner.waiting_work import pods_with
from podyard_service.engine.scheduling.decider import job_holdup
from podyard_service.engine.scheduling.decisions import PlannedWait, Start, Wait
from podyard_service.engine.state.columns import Mask, Numbers, Rows
from podyard_service.engine.state.timeline import end_if_started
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
        with Trial(parts.cluster, parts.catalog, now) as trial:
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
        self._span = now, end_if_started(pod.shape, now)
        self._holdup = ""  # what keeps it waiting, beside the nodes' verdicts
        self._gang_victims: list[Pod] = []
        self._preemption: Candidate | None = None
        self._exclusions = self._try(parts, pod, now)
        excluded = union(self._exclusions)
        ranking = parts.rankings.of(pod.shape)
        self._rules = ranking.rules
        passing, totals = ranking.feasible_scores()
        allowed = np.ones(len(passing), bool) if excluded is None else ~excluded[passing]
        self._feasible: Rows = passing[allowed]
        self._totals: Numbers = totals[allowed]

        self._message = ""  # why no node is feasible
        self._scores: dict[str, list[int]] = {}  # by plugin, for each feasible row
        if len(self._feasible):
            self._scores = self._scores_by_plugin(passing, allowed)
        else:
            self._message = diagnose_pod(ranking, self._exclusions).status_reason.message

    def _try(self, parts: Parts, pod: Pod, now: float) -> list[NodeExclusion]:
        """Note what a try would come to, and return the nodes that it would find closed."""
        decider, job, rng = parts.decider, pod.shape.job, parts.copy_of_rng()
        if not job and not decider.has_plan():
            if isinstance(placed := decider.place(pod, rng, now), Wait):
                self._preemption = placed.preempt
            return decider.exclusions([pod])
        waits = bool(pod.sub_queue or not pod.attempts)
        reason = job_holdup(pod) if waits else None
        in_gang = bool(job and job.gang_waiting and pod.sub_queue and not reason)
        planned = decider.planned_try(pods_with(pod) if in_gang else [pod], rng, now)
        if reason:
            self._holdup = reason.message
            return planned.exclusions()
        decision, exclusions = planned.decide(), planned.exclusions()
        if isinstance(decision, Start):
            for each in exclusions:  # reservations would move for it
                if each.by is ExcludedBy.RESERVATION:
                    each.nodes[[bind.node.row for bind in decision.binds.values()]] = False
        elif isinstance(decision, PlannedWait):
            reason = decision.diagnosis.status_reason
            if in_gang or (waits and reason.reason is Reason.QUEUE_LIMIT):
                self._holdup = reason.message
            candidates = decision.nomination.candidates if decision.nomination else {}
            if in_gang:
                self._gang_victims = [pod for each in candidates.values() for pod in each.victims]
            else:
                self._preemption = candidates.get(pod)
        return exclusions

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
                objection = verdict.objections.add(plugin=exclusion.by, reasons=[exclusion.reason])
                if exclusion.by is ExcludedBy.OUTAGE:
                    objection.detail = rules.cluster.outages.reason(row, *self._span)
