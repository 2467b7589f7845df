"""A try for a pod that extenders have a say on. Their answers are held against the present."""

from collections import Counter
from collections.abc import Collection
from random import Random

import numpy as np

from podyard_service.engine.consultations import Advice, Panel, Question, Victims
from podyard_service.engine.decisions import Bind, Failure, Wait
from podyard_service.engine.framework import Event
from podyard_service.engine.plan import Plan
from podyard_service.engine.pod import Pod
from podyard_service.engine.preemption import Choice, Preemption, Search, can_be_met, fits_after
from podyard_service.engine.ranking import Ranking
from podyard_service.engine.view import OneNode

OFFERED_CHOICES = 500  # the best candidates for preemption that an extender gets to see

_REPORTED_OBJECTIONS = 10
_ANY_EVENT = ~Event(0)

Outcome = Bind | Wait | Failure | Question


def panel_of(plan: Plan) -> Panel:
    return tuple(
        each
        for each in plan.profile.extenders
        if not each.managed_resources or not each.managed_resources.isdisjoint(plan.shape.requests)
    )


class AdvisedTry:
    def __init__(
        self, pod: Pod, ranking: Ranking, advice: Advice | None, preemption: Preemption, rng: Random
    ) -> None:
        self._pod = pod
        self._ranking = ranking
        self._plan = ranking.plan
        self._panel = panel_of(ranking.plan)
        self._advice = advice or Advice()
        self._preemption = preemption
        self._rng = rng

    def decide(self, avoid: Collection[int]) -> Outcome:
        pod, plan, advice = self._pod, self._plan, self._advice
        if advice.error:
            return Failure(advice.error)
        rows, totals = self._ranking.standings()
        fitting = dict(zip(map(plan.cluster.node_at, rows.tolist()), totals.tolist(), strict=True))
        held = pod.nominated
        if held and not plan.unfit(OneNode(held.row), ignored=(pod,))[0]:
            fitting[held] = np.inf
        asks = any(e.filter_verb or (e.prioritize_verb and len(fitting) > 1) for e in self._panel)
        merits = {
            node.row: (node.row not in avoid, total + advice.scores.get(node.name, 0))
            for node, total in fitting.items()
            if node.name in advice.scores or not asks
        }
        if merits:
            top = max(merits.values())
            return Bind.to(plan, self._rng.choice([r for r, m in merits.items() if m == top]))
        if any(node.name not in advice.objections for node in fitting):
            return Question(pod, self._panel, nodes=list(fitting))

        wait = Wait(plan, self._ranking.diagnosis())
        if fitting:
            objections = Counter(advice.objections[node.name] for node in fitting)
            wait = self._alone(dict(objections.most_common(_REPORTED_OBJECTIONS)))
        if held in fitting:
            # It has evicted pods there in vain, and must not do so again when they return.
            pod.spurned |= {held.name}
        if held:
            return wait._replace(withdraw=held in fitting or not can_be_met(plan, pod))
        return self._preempt(wait, {node.row for node in fitting})

    def _preempt(self, wait: Wait, rejected: set[int]) -> Outcome:
        plan, answer = self._plan, self._advice.victims
        search = self._preemption.search(plan)
        if search is None:
            return wait
        nodes = plan.cluster.nodes
        spurned = {node.row for name in self._pod.spurned if (node := nodes.get(name))}
        rows = np.setdiff1d(search.candidates(), list(rejected | spurned)).astype(np.intp)
        if not len(rows):
            return self._alone({}) if spurned and not wait.alone else wait
        if not any(each.preempt_verb for each in self._panel):
            best = self._rng.choice(search.cheapest(rows).tolist())
            return wait._replace(preempt=search.choice(best))
        if answer is None:
            offered = search.ranked(rows)[:OFFERED_CHOICES].tolist()
            return Question(self._pod, self._panel, choices=list(map(search.choice, offered)))
        open_rows = set(rows.tolist())
        choices = [
            choice
            for name, victims in answer.items()
            if name in nodes
            and nodes[name].row in open_rows
            and (choice := self._checked(search, nodes[name].row, victims))
        ]
        if choices:
            return wait._replace(preempt=min(choices, key=Choice.cost))
        if answer:
            return Failure("the victims that an extender chose would not make room")
        return wait if wait.alone else self._alone({})

    def _checked(self, search: Search, row: int, answer: Victims) -> Choice | None:
        own, plan = search.choice(row), self._plan
        named = [pod for pod in own.node.pods if pod.uid in answer.uids]
        victims = [pod for pod in named if not pod.shape.family.marks.leaving]
        if all(pod.shape.priority < plan.shape.priority for pod in victims) and fits_after(
            plan, own.node, victims
        ):
            # If the pod now needs no eviction there, none is made for old times' sake.
            return Choice(own.node, victims, answer.violations) if own.victims else own
        return None

    def _alone(self, objections: dict[str, int]) -> Wait:
        """Nobody knows what an extender depends on, so any event is worth another question."""
        diagnosis = self._plan.diagnose(objections)
        verdict = diagnosis.verdict
        verdict = verdict._replace(rejected_by=(*verdict.rejected_by, "Extender"))
        diagnosis = diagnosis._replace(
            verdict=verdict, wakes_on=_ANY_EVENT, heeds=self._plan.heeds()
        )
        return Wait(self._plan, diagnosis, alone=True)
