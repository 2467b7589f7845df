"""A try for a pod that extenders have a say on. Their answers are held against the present."""

from collections import Counter
from collections.abc import Collection
from random import Random

import numpy as np

from podyard_service.engine.framework.interface import Event
from podyard_service.engine.framework.ranking import Ranking
from podyard_service.engine.framework.rules import PreparedRules
from podyard_service.engine.model.candidate import Candidate
from podyard_service.engine.model.extenders import (
    ExtenderRequest,
    ExtenderResult,
    ExtenderSet,
    ExtenderVictims,
)
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.preemption.evaluator import PreemptionEvaluator, can_be_met, fits_after
from podyard_service.engine.preemption.victim_search import VictimSearch, cost_of
from podyard_service.engine.scheduling.decisions import Bind, Failure, Wait
from podyard_service.engine.scheduling.exclusions import NodeExclusion, diagnose, union
from podyard_service.engine.state.view import OneNode

OFFERED_CHOICES = 500  # the best candidates for preemption that an extender gets to see

_REPORTED_OBJECTIONS = 10
_ANY_EVENT = ~Event(0)

Outcome = Bind | Wait | Failure | ExtenderRequest


def extenders_of(rules: PreparedRules) -> ExtenderSet:
    return tuple(
        each
        for each in rules.profile.extenders
        if not each.managed_resources or not each.managed_resources.isdisjoint(rules.shape.requests)
    )


class ExtenderCycle:
    def __init__(
        self,
        pod: Pod,
        ranking: Ranking,
        exclusions: list[NodeExclusion],
        result: ExtenderResult | None,
        preemption: PreemptionEvaluator,
        rng: Random,
    ) -> None:
        self._pod = pod
        self._ranking = ranking
        self._exclusions = exclusions
        self._rules = ranking.rules
        self._extenders = extenders_of(ranking.rules)
        self._result = result or ExtenderResult()
        self._preemption = preemption
        self._rng = rng

    def decide(self, avoid: Collection[int]) -> Outcome:
        pod, rules, result = self._pod, self._rules, self._result
        if result.error:
            return Failure(result.error)
        rows, totals = self._ranking.feasible_scores()
        if (excluded := union(self._exclusions)) is not None:
            rows, totals = rows[~excluded[rows]], totals[~excluded[rows]]
        fitting = dict(zip(map(rules.cluster.node_at, rows.tolist()), totals.tolist(), strict=True))
        held = pod.nominated
        if held and not rules.unfit(OneNode(held.row), ignored=(pod,))[0]:
            fitting[held] = np.inf
        asks = any(
            e.filter_verb or (e.prioritize_verb and len(fitting) > 1) for e in self._extenders
        )
        merits = {
            node.row: (node.row not in avoid, total + result.scores.get(node.name, 0))
            for node, total in fitting.items()
            if node.name in result.scores or not asks
        }
        if merits:
            top = max(merits.values())
            return Bind.to(rules, self._rng.choice([r for r, m in merits.items() if m == top]))
        if any(node.name not in result.objections for node in fitting):
            return ExtenderRequest(pod, self._extenders, nodes=list(fitting))

        wait = Wait(
            rules,
            diagnose(pod, self._ranking, self._exclusions),
            alone=any(each.personal for each in self._exclusions),
        )
        if fitting:
            objections = Counter(result.objections[node.name] for node in fitting)
            wait = self._alone(dict(objections.most_common(_REPORTED_OBJECTIONS)))
        if held in fitting:
            # It has evicted pods there in vain, and must not do so again when they return.
            pod.extender_rejected_nodes |= {held.message.metadata.uid}
        if held:
            return wait._replace(withdraw=held in fitting or not can_be_met(rules, pod))
        return self._preempt(wait, {node.row for node in fitting})

    def _preempt(self, wait: Wait, rejected: set[int]) -> Outcome:
        rules, answer = self._rules, self._result.victims
        search = self._preemption.search(rules, self._pod.shape)
        if search is None:
            return wait
        nodes = rules.cluster.nodes
        at, result = rules.cluster.node_at, self._result
        ranked = search.ranked(search.candidate_rows(union(self._exclusions))).tolist()
        open_nodes = [
            at(row) for row in ranked[: OFFERED_CHOICES + len(rejected)] if row not in rejected
        ]
        if not open_nodes:
            return wait
        open_nodes = [
            n for n in open_nodes if n.message.metadata.uid not in self._pod.extender_rejected_nodes
        ]
        if open_nodes and any(each.filter_verb for each in self._extenders):
            # No pod is evicted for an extender that is down. One that keeps count of resources says
            # no while the victims are still there, so a "no" everywhere is disbelieved, once.
            if not any(n.name in result.scores or n.name in result.objections for n in open_nodes):
                return ExtenderRequest(self._pod, self._extenders, nodes=open_nodes)
            allowed = [node for node in open_nodes if node.name in result.scores]
            open_nodes = allowed or ([] if self._pod.extender_rejected_nodes else open_nodes)
        rows = np.array([node.row for node in open_nodes], np.intp)
        if not len(rows):
            return wait if wait.alone else self._alone({})
        if not any(each.preempt_verb for each in self._extenders):
            best = self._rng.choice(search.cheapest(rows).tolist())
            return wait._replace(preempt=search.candidate(best), alone=False)
        if answer is None:
            offered = rows.tolist()
            return ExtenderRequest(
                self._pod, self._extenders, candidates=list(map(search.candidate, offered))
            )
        open_rows = set(rows.tolist())
        candidates = [
            candidate
            for name, victims in answer.items()
            if name in nodes
            and nodes[name].row in open_rows
            and (candidate := self._checked(search, nodes[name].row, victims))
        ]
        if candidates:
            return wait._replace(preempt=min(candidates, key=cost_of), alone=False)
        if answer:
            return Failure("the victims that an extender chose would not make room")
        return wait if wait.alone else self._alone({})

    def _checked(self, search: VictimSearch, row: int, answer: ExtenderVictims) -> Candidate | None:
        own, rules = search.candidate(row), self._rules
        named = [pod for pod in own.node.pods if pod.uid in answer.uids]
        victims = [pod for pod in named if not pod.shape.family.flags.terminating]
        shape = self._pod.shape
        lower = all(
            p.shape.priority < shape.priority and p.shape.queue_name == shape.queue_name
            for p in victims
        )
        if lower and fits_after(rules, shape, own.node, victims):
            # If the pod now needs no eviction there, none is made for old times' sake.
            return Candidate(own.node, victims, answer.violations) if own.victims else own
        return None

    def _alone(self, objections: dict[str, int]) -> Wait:
        """Nobody knows what an extender depends on, so any event is worth another question."""
        diagnosis = self._rules.diagnose(objections)
        status_reason = diagnosis.status_reason
        status_reason = status_reason._replace(rejected_by=(*status_reason.rejected_by, "Extender"))
        diagnosis = diagnosis._replace(
            status_reason=status_reason, wakes_on=_ANY_EVENT, heeds=self._rules.heeds()
        )
        return Wait(self._rules, diagnosis, alone=True)
