"""The decision for a pod that extenders have a say on."""

from collections import Counter
from collections.abc import Collection
from random import Random

import numpy as np

from podyard_service.engine.framework.bind import Bind
from podyard_service.engine.framework.diagnosis import diagnose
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
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.planner.exclusions import NodeExclusion, diagnose_pod, union
from podyard_service.engine.preemption.evaluator import (
    PreemptionEvaluator,
    fits_after,
    nomination_holds,
)
from podyard_service.engine.preemption.victim_search import VictimSearch, cost_of
from podyard_service.engine.scheduling.decisions import Failure, Wait, Withdraw
from podyard_service.engine.state.view import OneNode

_OFFERED_CANDIDATES = 500  # the best candidates for preemption that an extender gets to see
_REPORTED_OBJECTIONS = 10
_ANY_EVENT = ~Event(0)


def extenders_of(rules: PreparedRules) -> ExtenderSet:
    """The extenders of the shape's profile that have a say on it."""
    return tuple(each for each in rules.profile.extenders if each.concerns(rules.shape.requests))


class ExtenderTry:
    """One try of a pod, with what its extenders have answered so far.

    The engine cannot wait for an HTTP call. So a try that lacks an answer ends in an
    `ExtenderRequest`, and the pod is tried again when the result has come. The cluster may have
    changed meanwhile, so each try filters and scores anew, and holds the answers against that.
    Such a pod preempts by priority only: it does not reclaim its queue's guarantee.
    """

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

    def decide(self, avoid: Collection[int]) -> Bind | Wait | Withdraw | Failure | ExtenderRequest:
        """Bind, ask, preempt or wait. The rows in `avoid` are a last resort."""
        pod, result = self._pod, self._result
        if result.error:
            return Failure(result.error)
        feasible = self._feasible_nodes()
        if bind := self._bind_to_best(feasible, avoid):
            return bind
        if any(node.name not in result.objections for node in feasible):
            return ExtenderRequest(pod, self._extenders, nodes=list(feasible))

        # The filters or the extenders reject every node.
        if feasible:
            objections = Counter(result.objections[node.name] for node in feasible)
            wait = self._wait_for_extenders(dict(objections.most_common(_REPORTED_OBJECTIONS)))
        else:
            diagnosis = diagnose_pod(self._ranking, self._exclusions)
            pod_specific = any(each.pod_specific for each in self._exclusions)
            wait = Wait(self._rules, diagnosis, pod_specific=pod_specific)
        if not pod.nominated:
            return self._preempt(wait, {node.row for node in feasible})
        if pod.nominated in feasible:
            return Withdraw(rejected_by_extender=True)
        return wait if nomination_holds(self._rules, pod) else Withdraw()

    def _feasible_nodes(self) -> dict[Node, float]:
        """The nodes that the plugins allow, with their totals. A nominated node comes first."""
        pod, rules = self._pod, self._rules
        rows, totals = self._ranking.feasible_scores()
        if (excluded := union(self._exclusions)) is not None:
            allowed = ~excluded[rows]
            rows, totals = rows[allowed], totals[allowed]
        nodes = map(rules.cluster.node_at, rows.tolist())
        feasible = dict(zip(nodes, totals.tolist(), strict=True))
        if pod.nominated and not rules.unfit(OneNode(pod.nominated.row), ignored=(pod,))[0]:
            feasible[pod.nominated] = np.inf
        return feasible

    def _bind_to_best(self, feasible: dict[Node, float], avoid: Collection[int]) -> Bind | None:
        """Choose among the feasible nodes that the extenders have passed, if there are any."""
        scores = self._result.scores
        must_ask = any(
            each.filter_verb or (each.prioritize_verb and len(feasible) > 1)
            for each in self._extenders
        )
        merits = {
            node.row: (node.row not in avoid, total + scores.get(node.name, 0))
            for node, total in feasible.items()
            if node.name in scores or not must_ask
        }
        if not merits:
            return None
        top = max(merits.values())
        best = [row for row, merit in merits.items() if merit == top]
        return Bind.to(self._rules, self._rng.choice(best))

    def _preempt(self, wait: Wait, rejected: set[int]) -> Wait | Failure | ExtenderRequest:
        """Look for victims, on nodes other than the rows that the extenders have `rejected`."""
        pod, result = self._pod, self._result
        search = self._preemption.search(self._rules, pod.shape)
        if search is None:
            return wait
        ranked = search.ranked(search.candidate_rows(union(self._exclusions))).tolist()
        cheapest = ranked[: _OFFERED_CANDIDATES + len(rejected)]
        nodes = [self._rules.cluster.node_at(row) for row in cheapest if row not in rejected]
        if not nodes:
            return wait
        nodes = [n for n in nodes if n.message.metadata.uid not in pod.extender_rejected_nodes]
        if nodes and any(each.filter_verb for each in self._extenders):
            # Ask first, so that no pod is evicted while an extender is down. One that counts
            # resources rejects a node while the victims are still there. So if it rejects them all,
            # preempt anyway, unless an earlier preemption of this pod's was in vain.
            if not any(n.name in result.scores or n.name in result.objections for n in nodes):
                return ExtenderRequest(pod, self._extenders, nodes=nodes)
            passed = [node for node in nodes if node.name in result.scores]
            if passed or pod.extender_rejected_nodes:
                nodes = passed
        if not nodes:
            return wait if wait.pod_specific else self._wait_for_extenders({})
        return self._choose_victims(wait, search, [node.row for node in nodes])

    def _choose_victims(
        self, wait: Wait, search: VictimSearch, rows: list[int]
    ) -> Wait | Failure | ExtenderRequest:
        """Take the cheapest of these rows, after any extender with a preempt verb has answered."""
        if not any(each.preempt_verb for each in self._extenders):
            best = self._rng.choice(search.cheapest(np.array(rows, np.intp)).tolist())
            return wait._replace(preempt=search.candidate(best), pod_specific=False)
        answer = self._result.victims
        if answer is None:
            offered = [search.candidate(row) for row in rows]
            return ExtenderRequest(self._pod, self._extenders, candidates=offered)
        open_rows = set(rows)
        candidates = [
            candidate
            for name, victims in answer.items()
            if (node := self._rules.cluster.nodes.get(name))
            and node.row in open_rows
            and (candidate := self._checked(search.candidate(node.row), victims))
        ]
        if candidates:
            return wait._replace(preempt=min(candidates, key=cost_of), pod_specific=False)
        if answer:
            return Failure("the victims that an extender chose would not make room")
        return wait if wait.pod_specific else self._wait_for_extenders({})

    def _checked(self, own: Candidate, answer: ExtenderVictims) -> Candidate | None:
        """The extenders' victims on the node of `own`, if the pod may evict them and then fits."""
        shape = self._pod.shape
        named = [pod for pod in own.node.pods if pod.uid in answer.uids]
        victims = [pod for pod in named if not pod.shape.family.flags.terminating]
        may_evict = all(
            each.shape.priority < shape.priority and each.shape.queue_name == shape.queue_name
            for each in victims
        )
        if not may_evict or not fits_after(self._rules, shape, own.node, victims):
            return None
        if not own.victims:
            return own  # the pod now fits there without evictions, so evict nobody
        return Candidate(own.node, victims, answer.violations)

    def _wait_for_extenders(self, objections: dict[str, int]) -> Wait:
        """Park the pod with the extenders among its causes.

        Nobody knows what an extender's answer depends on, so any event wakes the pod.
        """
        diagnosis = diagnose(self._rules, objections).also_rejected_by("Extender")
        diagnosis = diagnosis._replace(wakes_on=_ANY_EVENT, heeds=self._rules.heeds())
        return Wait(self._rules, diagnosis, pod_specific=True)
