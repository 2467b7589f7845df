"""The state machine `promises`: random batch work on a small cluster, under a `Referee`."""

import tempfile
import traceback
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import count
from math import inf
from random import Random

from podyard_storage.store import Store
from tests.fuzz.history import History, HistoryFailed, rule
from tests.fuzz.promises import checks, easy, model
from tests.fuzz.promises.referee import Endless, Referee
from tests.fuzz.promises.workloads import LONGEST, Workload
from tests.fuzz.transcript import RecordingWorld
from tests.support.world import submissions

_ONE_WITH_RESTARTS_IN = 10  # only those histories need a database
_MOST_TASKS = 24
_MOST_NODES = 6


class PromiseHistory(History):
    """Random rules, then sometimes an endless stream of work, and at last a time with no input."""

    name = "promises"
    length = 14

    @classmethod
    def play(cls, seed, promises=checks.PROMISES):
        """Returns what the history has seen. Raises HistoryFailed if it breaks one of these."""
        seen, reports = cls.judge(seed, promises)
        if reports:
            raise HistoryFailed(next(iter(reports.values())))
        return seen

    @classmethod
    def judge(cls, seed, promises=checks.PROMISES):
        """What the history has seen, and a transcript for each of these promises that it breaks."""
        seen, reports = Counter(), {}
        if set(promises) != {"starts_as_easy_does"}:
            world = cls._played(seed, asks=True)
            seen = world.seen
            if "questions_are_free" in promises:
                unasked = cls._played(seed, asks=False).decisions
                world.judge(
                    "questions_are_free", checks.questions_are_free(world.decisions, unasked)
                )
            for promise, breach in world.breaches.items():
                end = next(i for i, line in enumerate(world.transcript) if f"!! {promise}" in line)
                reports[promise] = cls._report(seed, promise, world.transcript[:end], breach)
        if "starts_as_easy_does" in promises:
            world, jobs = RecordingWorld(seed=seed), easy.workload(Random(seed), 8)
            starts = easy.engine_starts(world, jobs, 8)
            for breach in checks.starts_as_easy_does(starts, easy.reference_starts(jobs, 8)):
                lines = [*world.transcript, *map(str, jobs)]
                promise = "starts_as_easy_does"
                reports[promise] = cls._report(seed, promise, lines, breach)
        return seen, {promise: text for promise, text in reports.items() if promise in promises}

    @classmethod
    def _report(cls, seed, promise, lines, breach):
        arguments = f"--machine {cls.name} --seed {seed} --histories 1"
        if promise:
            arguments += f" --promise {promise}"
            breach = f"{promise}: {breach}"
        return "\n".join([*lines, "", breach, f"Again: make fuzz ARGS='{arguments}'"])

    @classmethod
    def _played(cls, seed, asks):
        with ExitStack() as stack:
            store = None
            if seed % _ONE_WITH_RESTARTS_IN == _ONE_WITH_RESTARTS_IN - 1:
                store = Store.open(
                    f"{stack.enter_context(tempfile.TemporaryDirectory())}/podyard.db"
                )
                stack.callback(store.close)
            world = Referee(asks, store=store, seed=seed)
            try:
                with suppress(Endless):
                    cls(world)._run(Random(seed))
            except Exception:
                report = cls._report(seed, "", world.transcript, traceback.format_exc())
                raise HistoryFailed(report) from None
        return world

    def _run(self, rng):
        rules = self._methods("rule")
        weights = [rng.choice([1, 3]) * (2 if "submit" in each.__name__ else 1) for each in rules]
        steps = [self.start, *rng.choices(rules, weights, k=self.length)]
        if self.world.store:
            for _ in range(3):
                steps.insert(rng.randint(1, len(steps)), self.restart)
        if rng.random() < 0.3:
            steps.append(self.stream)
        for step in (*steps, self.leave_alone):
            self.world.transcript.append(f"# {step.__name__}")
            step(Random(rng.random()))
            self.world.advance(2 * checks.SLACK)

    def start(self, rng):
        self.workload = workload = Workload(rng)
        self.numbers = count()
        for pool in workload.pools:
            for _ in range(rng.randint(1, 4 if len(workload.pools) == 1 else 3)):
                self.world.add(workload.node(rng, self._name("n"), pool))
        if workload.queue_names != ["default"] or rng.random() < 0.5:
            self.world.apply(*workload.queues(rng))
        if rng.random() < 0.6:
            self.world.start(
                *(workload.filler(rng, self._name("f")) for _ in self.world.cluster.nodes)
            )
        else:
            self.submit_arrays(rng)
        self.submit_a_gang(rng)

    def _name(self, letter):
        return f"{letter}{next(self.numbers)}"

    def _has_space(self):
        return self.world.task_count() < _MOST_TASKS

    @rule
    def submit_arrays(self, rng):
        if self._has_space():
            self.world.start(*(self.workload.array(rng, self._name("j")) for _ in range(2)))

    @rule
    def submit_a_gang(self, rng):
        if self._has_space():
            self.world.start(self.workload.gang(rng, self._name("g")))

    @rule
    def submit_a_pod(self, rng):
        if self._has_space():
            self.world.submit(self.workload.pod(rng, self._name("p")))

    @rule
    def exit(self, rng):
        if bound := [pod.name for pod in self.world.engine.queries.pods() if pod.node]:
            self.world.report(rng.choice(bound), code=rng.choice([0, 0, 1]))

    @rule
    def pass_time(self, rng):
        self.world.advance(rng.choice([3, 10, 25, 60]))

    @rule
    def cancel(self, rng):
        if self.world.cluster.waiting:
            self._cancel(rng.choice(self.world.cluster.waiting))

    @rule
    def change_the_nodes(self, rng):
        nodes = self.world.cluster.nodes
        if len(nodes) > 1 and rng.random() < 0.4:
            self.world.delete_node(rng.choice(nodes).name)
        elif len(nodes) < _MOST_NODES and rng.random() < 0.5:
            pool = rng.choice(self.workload.pools)
            self.world.add(self.workload.node(rng, self._name("n"), pool))

    def restart(self, rng):
        self.world.restart()
        self.world.seen["restart"] += 1

    @rule
    def ask(self, rng):
        world, queries = self.world, self.world.engine.queries
        if not world.asks:
            return
        world.transcript.append("# Explain, demand and a dry run")
        for work in rng.sample(world.cluster.waiting, min(3, len(world.cluster.waiting))):
            pod = queries.next_task(world.job(work.job)) if work.job else world[work.name]
            queries.explain(pod, world.now)
        world.whole(queries.demand)
        world.whole(queries.dry_run, submissions([self.workload.pod(rng, "dry")]))

    def stream(self, rng):
        """Add work without end, until every job that waits and could fit has started a task."""
        world = self.world
        if "free" not in world.engine.queries.queues():
            world.apply(*self.workload.queues(rng))
        world.start(*(self.workload.wide_gang(rng, self._name("w")) for _ in range(2)))
        since = world.now
        streams = list(self.workload.stream(rng))
        tasks = world.task_count() + len(streams)
        owed = {
            work.job
            for work in world.cluster.waiting
            if work.job and model.could_ever_fit(world.cluster, work)
        }
        world.started.clear()
        world.start(*streams)
        while owed:
            self._cancel_what_may_wait_for_ever()
            owed &= {work.job for work in world.cluster.waiting} - world.started
            if starved := list(checks.no_starvation(world.cluster, owed, since, tasks, LONGEST)):
                world.judge("no_starvation", starved)
                break
            world.advance(LONGEST / 3)
        for each in streams:
            world.engine.cancel_job(world.job(each.metadata.name), None, world.now)
        world.step()

    def _cancel_what_may_wait_for_ever(self):
        """Work without a time limit is outside the promise, and so is work that waits for it."""
        while True:
            cluster = self.world.cluster
            lasting = [pod for pod in cluster.pods if pod.end == inf and not pod.nominated]
            outside = [
                work
                for work in cluster.waiting
                if model.could_ever_fit(cluster, work)
                and (work.tasks[0].limit == inf or not model.fits(cluster, work, lasting))
            ]
            if not outside:
                return
            self._cancel(outside[0])

    def _cancel(self, work):
        world = self.world
        if work.job:
            world.engine.cancel_job(world.job(work.job), None, world.now)
            world.step()
        else:
            world.cancel(work.name)

    def leave_alone(self, rng):
        self.world.advance((self.world.task_count() + 1) * LONGEST)
