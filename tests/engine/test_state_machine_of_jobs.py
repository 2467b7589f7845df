"""The state machine again, with jobs, gangs, queues, reservations and shared GPUs."""

from collections import Counter

import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import initialize, invariant, rule, run_state_machine_as_test

from podyard_service.engine.jobs.controller import DELETED
from podyard_service.engine.model.charges import GPU, charge_of
from podyard_service.engine.model.pod import SubQueue
from podyard_service.engine.queries.demand import demand_of
from podyard_service.engine.queries.job_estimate import fill_estimate
from podyard_service.engine.scheduling.cycle import SchedulingCycle
from podyard_service.engine.state.bound_pods import UNLIMITED
from tests.engine import random_objects as random
from tests.engine.test_state_machine import SEEDS, History


class JobHistory(History):
    def batch(self, rng):
        return [random.task(rng, next(self.names)) for _ in range(rng.choice([1, 2]))]

    def jobs(self):
        return [job for job in self.world.engine.jobs.by_name.values() if job.finished_at is None]

    @initialize(seed=SEEDS)
    def start(self, seed):
        rng = self.rng(seed)
        self.world.add(*(random.node(rng, name) for name in random.NODES[:4]))
        self.world.apply(*random.storage(), *random.queues(rng))
        self.submit(seed)

    @rule(seed=SEEDS)
    def submit(self, seed):
        rng, earlier = self.rng(seed), [job.name for job in self.jobs()]
        self.world.start(*(random.job(rng, next(self.names), earlier) for _ in range(3)))
        self.world.submit(*self.batch(rng))

    @rule(seed=SEEDS)
    def apply(self, seed):
        self.world.apply(*random.queues(self.rng(seed)))

    @rule(seed=SEEDS)
    def change_a_pod(self, seed):
        rng, world = self.rng(seed), self.world
        if bound := self.pods(lambda pod: pod.node):
            world.report(rng.choice(bound), code=1)
        if (unfinished := self.pods(lambda pod: pod.sub_queue or pod.node)) and rng.random() < 0.3:
            rng.choice([world.cancel, world.delete])(rng.choice(unfinished))

    @rule(seed=SEEDS)
    def change_a_job(self, seed):
        rng, world, engine = self.rng(seed), self.world, self.world.engine
        for job in rng.sample(self.jobs(), min(len(self.jobs()), 2)):
            fill_estimate(engine, job, type(job.status)(), world.now)
            chance = rng.random()
            if job.progress.ending or job.finished_at is not None:
                continue
            if chance < 0.3:
                engine.jobs.hold(job, not job.spec.held)
            elif chance < 0.6:
                scheduling_class = job.task(0)[1]._replace(priority=rng.choice([0, 7]))
                engine.jobs.rerank(job, job.templates, scheduling_class)
            elif job.spec.keep_running and chance < 0.9:
                engine.jobs.scale(job, rng.randrange(4), world.now)
            else:
                engine.job_controller.end(
                    job, rng.choice(["Cancelled", DELETED]), "", None, world.now
                )
            world.step()

    @invariant()
    def demand_and_gauges_agree_with_the_pods(self):
        self.world.step()
        engine = self.world.engine
        queued = Counter(pod.sub_queue for pod in engine.pods)
        assert engine.queue.parked_count == queued[SubQueue.UNSCHEDULABLE]
        assert len(engine.queue.backoff) == queued[SubQueue.BACKOFF]
        parked = Counter(
            p.shape
            for p in engine.pods
            if p.sub_queue is SubQueue.UNSCHEDULABLE and not p.nominated
        )
        wants, tasks = demand_of(engine), Counter()
        for want in wants:
            assert 0 <= want.at_once <= want.count > 0
            tasks[want.shape.job] += want.count
            if not want.shape.job:
                assert want.count <= parked[want.shape]
        assert all(count <= job.status.waiting for job, count in tasks.items() if job)
        if not engine.cluster.queue_tree.limited:
            single = {shape: count for shape, count in parked.items() if not shape.job}
            assert {want.shape: want.count for want in wants if not want.shape.job} == single

    @invariant()
    def jobs_and_queues_add_up(self):
        world = self.world
        world.step()
        engine, fresh = world.engine, world.reloaded()
        bound = [pod for pod in engine.pods if pod.node]
        for job in engine.jobs.by_name.values():
            members = [pod for pod in bound if pod.shape.job is job]
            staying = [pod for pod in members if not pod.attempts[-1].eviction]
            status = job.status
            assert (job.bound, status.bound, job.staying) == (
                len(members),
                len(members),
                len(staying),
            )
            assert fresh.jobs.find(job.namespace, job.name).message == job.message
            assert len({pod.index for pod in job.live_pods}) == len(job.live_pods)
            if job.is_gang and staying:
                assert len(staying) + status.succeeded >= job.min_members, "a gang is partly bound"
            if not job.progress.ending and not job.spec.keep_running:
                assert status.waiting + status.bound + status.succeeded + status.failed == job.size
        for name, share in engine.cluster.queue_tree.by_name.items():
            assert +Counter(share.used) == +Counter(fresh.cluster.queue_tree.by_name[name].used)

    @rule()
    def nothing_sleeps_that_could_run(self):
        world = self.world
        world.advance(1)
        while world.engine.next_work(world.now) == world.now:
            world.step()
        before, sleeping = len(world.binds), self.pods(lambda pod: pod.sub_queue)
        world.engine.sweep()
        world.step()
        woken = [name for name, _ in world.binds[before:] if f"default/{name}" in sleeping]
        # A gang's try is greedy, so another one can break a tie the luckier way.
        assert not [name for name in woken if not (job := world[name].shape.job) or not job.is_gang]


@pytest.fixture
def decisions(monkeypatch):
    bind, preempt, made = SchedulingCycle._bind, SchedulingCycle._preempt, Counter()

    def checked_bind(self, pod, decision, now):
        engine, node = History.world.engine, decision.node
        reservations = engine.reservations
        kept = reservations.last
        respects = kept and not pod.nominated and pod.shape.job is not kept.job
        respects = respects and not reservations._outranks(pod, kept.pod)
        before = reservations.forecast(kept.job, now) if respects else None
        bind(self, pod, decision, now)
        for share in engine.cluster.queue_tree.queue_of(pod.shape).path:
            queues = {each.name for each in engine.cluster.queue_tree.leaves(share)}
            held = [
                charge_of(p.shape) for p in engine.pods if p.node and p.shape.queue_name in queues
            ]
            for resource in share.limit.keys() & charge_of(pod.shape).keys():
                assert sum(each.get(resource, 0) for each in held) <= share.limit[resource]
        devices = Counter()
        for each in node.pods:
            devices.update(
                dict.fromkeys(each.attempts[-1].devices, each.shape.family.gpu_share or 1000)
            )
        assert max(devices.values(), default=0) <= 1000
        assert len(pod.attempts[-1].devices) == -(-charge_of(pod.shape).get(GPU, 0) // 1000)
        if (
            before
            and before.start <= kept.slot.start < UNLIMITED
            and not kept.pod.shape.family.terms
        ):
            after = reservations.forecast(kept.job, now)
            assert after.start <= max(kept.slot.start, now), "a backfill delays the reservation"
            made["backfill"] += 1
        made["bind"] += 1

    def checked_preempt(self, pod, choice, now):
        for victim in choice.victims:
            same = victim.shape.queue_name == pod.shape.queue_name
            assert not same or victim.shape.priority < pod.shape.priority
            made["preemption" if same else "reclaim"] += 1
        preempt(self, pod, choice, now)

    monkeypatch.setattr(SchedulingCycle, "_bind", checked_bind)
    monkeypatch.setattr(SchedulingCycle, "_preempt", checked_preempt)
    return made


def test_random_histories_of_jobs_keep_every_invariant(decisions):
    budget = settings(max_examples=20, stateful_step_count=25, phases=[Phase.generate])
    run_state_machine_as_test(JobHistory, settings=budget)
    assert min(decisions[each] for each in ("bind", "backfill", "preemption", "reclaim")) > 0
