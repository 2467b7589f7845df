"""A reference EASY backfill for one pool of processors, and the same workload on an engine."""

from typing import NamedTuple

from tests.support import builders


class Job(NamedTuple):
    """One line of a workload. The job runs for `run` seconds, at most its limit."""

    name: str
    arrival: int
    cpu: int
    limit: int
    run: int


def workload(rng, cpus, count=12):
    jobs, now = [], 0
    for index in range(count):
        now += rng.choice([0, 10, 10, 30])
        limit = rng.choice([20, 50, 100, 300])
        run = rng.choice([limit, rng.randrange(10, limit, 10)])
        jobs.append(Job(f"e{index}", now, rng.choice([1, 2, rng.randint(1, cpus)]), limit, run))
    return jobs


def reference_starts(jobs, cpus):
    """Jobs start in order of arrival. A later one may pass the first that waits if it ends by the
    time at which the limits leave room for that one, or takes only what will be spare then.
    """
    starts, times = {}, {job.arrival for job in jobs}
    while times:
        times.remove(now := min(times))
        running = [job for job in jobs if job.name in starts and starts[job.name] + job.run > now]
        first = None
        for job in jobs:
            if job.name in starts or job.arrival > now:
                continue
            if job.cpu + sum(each.cpu for each in running) > cpus:
                first = first or job
                continue
            if first:
                ends = [(starts[each.name] + each.limit, each.cpu) for each in running]
                with_it = [*ends, (now + job.limit, job.cpu)]
                if _room_at(with_it, cpus - first.cpu) > _room_at(ends, cpus - first.cpu):
                    continue
            starts[job.name] = now
            running.append(job)
            times.add(now + job.run)
    return starts


def _room_at(ends, most):
    """The first of these (end, processors) after which at most so many processors are in use."""
    return min(at for at, _ in ends if sum(cpu for end, cpu in ends if end > at) <= most)


def engine_starts(world, jobs, cpus):
    """All that happens in one second reaches the engine before it schedules."""
    world.add(builders.node("n", cpus))
    zero, starts, times = world.now, {}, {job.arrival for job in jobs}
    while times:
        times.remove(now := min(times))
        world.now = zero + now
        for job in jobs:
            if job.name in starts and starts[job.name] + job.run == now:
                world.report(f"{job.name}-0", settle=False)
            if job.arrival == now:
                limits = {
                    "active_deadline_seconds": job.limit,
                    "termination_grace_period_seconds": 0,
                }
                template = builders.pod("", job.cpu, **limits)
                world.start(builders.job(job.name, 1, template), settle=False)
        world.step()
        bound = dict(world.binds)
        for job in jobs:
            if job.name not in starts and f"{job.name}-0" in bound:
                starts[job.name] = now
                times.add(now + job.run)
    return starts
