"""Jobs on 5,000 idle nodes: a large gang, a large array, and many jobs of one task."""

import time
from operator import truediv
from statistics import median

from benchmarks.scale.figure import Figure
from benchmarks.scale.rig import Setup, plain_nodes, rigged, template
from podyard.v1.job_pb2 import Gang, Job, JobSpec, TaskGroup
from podyard.v1.meta_pb2 import ObjectMeta
from podyard.v1.pod_pb2 import Pod

_ROUNDS = 7


async def measure(setup: Setup) -> list[Figure]:
    members, tasks = setup.of(1000), setup.of(100_000)
    async with rigged(setup, plain_nodes(setup.of(5000))) as rig, rig.client() as client:
        start = time.monotonic()
        await client.submit_jobs([_job("gang", members, Gang())])
        await rig.fleet.until_binds(members)
        middle = time.monotonic()
        await client.submit_jobs([_job("array", tasks)])
        return [
            Figure(f"a gang of {members:,} is bound", middle - start, "s", at_most=1),
            Figure(f"an array of {tasks:,} is accepted", time.monotonic() - middle, "s"),
        ]


async def basic(setup: Setup) -> list[Figure]:
    """The `basic` workload as plain pods and as jobs of one task, in turn, each on a new server."""
    nodes, pods = plain_nodes(setup.of(5000)), [template("basic")] * setup.of(10_000)
    rates: dict[bool, list[float]] = {False: [], True: []}
    for as_jobs in [False, True] * setup.of(_ROUNDS):
        async with rigged(setup, nodes) as rig:
            await rig.settle()
            rates[as_jobs].append(await rig.place(pods, as_jobs))
    of_pods, of_jobs = median(rates[False]), median(rates[True])
    # The machine's speed drifts, so each run of jobs is held against the run just before it.
    ratio = median(map(truediv, rates[True], rates[False]))
    return [
        Figure("as pods", of_pods, "pods/s"),
        Figure("as jobs of one task", of_jobs, "jobs/s"),
        Figure("jobs against pods", ratio, "times", at_least=0.5),
    ]


def _job(name: str, count: int, gang: Gang | None = None) -> Job:
    task = Pod.FromString(template(name, 1000))
    task.metadata.name = ""
    spec = JobSpec(tasks=[TaskGroup(template=task, count=count)], gang=gang)
    return Job(metadata=ObjectMeta(name=name), spec=spec)
