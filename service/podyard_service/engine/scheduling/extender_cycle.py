"""A try for a pod that extenders have a say on. Their answers are held against the present."""

from collections import Counter
from collections.abc import Collection
from random import Random

import numpy as np

from podyard_service.engine.framework.interface import Event
from podyard_service.engine.framework.ranking import Ranking
from podyard_service.engine.framework.rules import Plan
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.preemption.evaluator import Preemption, can_be_met, fits_after
from podyard_service.engine.preemption.victim_search import Choice, Search
from podyard_service.engine.queue.extender_queue import Advice, Panel, Question, Victims
from podyard_service.engine.scheduling.decisions import Bind, Failure, Wait
from podyard_service.engine.scheduling.exclusions import Fence, diagnose, union
from podyard_service.engine.state.view import OneNode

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
        self,
        pod: Pod,
        ranking: Ranking,
        fences: list[Fence],
        advice: Advice | None,
        preemption: Preemption,
        rng: Random,
    ) -> None:
        self._pod = pod
        self._ranking = ranking
        self._fences = fences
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
        if (barred := union(self._fences)) is not None:
            rows, totals = rows[~barred[rows]], totals[~barred[rows]]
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

        wait = Wait(
            plan,
            diagnose(pod, self._ranking, self._fences),
            alone=any(each.personal for each in self._fences),
        )
        if fitting:
            objections = Counter(advice.objections[node.name] for node in fitting)
            wait = self._alone(dict(objections.most_common(_REPORTED_OBJECTIONS)))
        if held in fitting:
            # It has evicted pods there in vain, and must not do so again when they return.
            pod.spurned |= {held.message.metadata.uid}
        if held:
            return wait._replace(withdraw=held in fitting or not can_be_met(plan, pod))
        return self._preempt(wait, {node.row for node in fitting})

    def _preempt(self, wait: Wait, rejected: set[int]) -> Outcome:
        plan, answer = self._plan, self._advice.victims
        search = self._preemption.search(plan, self._pod.shape)
        if search is None:
            return wait
        nodes = plan.cluster.nodes
        at, advice = plan.cluster.node_at, self._advice
        ranked = search.ranked(search.candidates(union(self._fences))).tolist()
        open_nodes = [
            at(row) for row in ranked[: OFFERED_CHOICES + len(rejected)] if row not in rejected
        ]
        if not open_nodes:
            return wait
        open_nodes = [n for n in open_nodes if n.message.metadata.uid not in self._pod.spurned]
        if open_nodes and any(each.filter_verb for each in self._panel):
            # No pod is evicted for an extender that is down. One that keeps count of resources says
            # no while the victims are still there, so a "no" everywhere is disbelieved, once.
            if not any(n.name in advice.scores or n.name in advice.objections for n in open_nodes):
                return Question(self._pod, self._panel, nodes=open_nodes)
            allowed = [node for node in open_nodes if node.name in advice.scores]
            open_nodes = allowed or ([] if self._pod.spurned else open_nodes)
        rows = np.array([node.row for node in open_nodes], np.intp)
        if not len(rows):
            return wait if wait.alone else self._alone({})
        if not any(each.preempt_verb for each in self._panel):
            best = self._rng.choice(search.cheapest(rows).tolist())
            return wait._replace(preempt=search.choice(best), alone=False)
        if answer is None:
            offered = rows.tolist()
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
            return wait._replace(preempt=min(choices, key=Choice.cost), alone=False)
        if answer:
            return Failure("the victims that an extender chose would not make room")
        return wait if wait.alone else self._alone({})

    def _checked(self, search: Search, row: int, answer: Victims) -> Choice | None:
        own, plan = search.choice(row), self._plan
        named = [pod for pod in own.node.pods if pod.uid in answer.uids]
        victims = [pod for pod in named if not pod.shape.family.marks.leaving]
        shape = self._pod.shape
        lower = all(
            p.shape.priority < shape.priority and p.shape.queue == shape.queue for p in victims
        )
        if lower and fits_after(plan, shape, own.node, victims):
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
