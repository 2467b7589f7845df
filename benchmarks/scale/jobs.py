"""A large gang's binds and a large array's acceptance, on 5,000 nodes."""

import time

from benchmarks.scale.figure import Figure
from benchmarks.scale.rig import Setup, plain_nodes, rigged, template
from podyard.v1.job_pb2 import Gang, Job, JobSpec, TaskGroup
from podyard.v1.meta_pb2 import ObjectMeta
from podyard.v1.pod_pb2 import Pod


async def measure(setup: Setup) -> list[Figure]:
    members, tasks = setup.of(1000), setup.of(100_000)
    async with rigged(setup, plain_nodes(setup.of(5000))) as rig, rig.client() as client:
        start = time.monotonic()
        await client.submit_jobs([_job("gang", members, Gang())])
        await rig.fleet.until_binds(members)
        middle = time.monotonic()
        await client.submit_jobs([_job("array", tasks)])
        return [
            Figure(f"a gang of {members:,} is bound", middle - start, "s"),
            Figure(f"an array of {tasks:,} is accepted", time.monotonic() - middle, "s"),
        ]


def _job(name: str, count: int, gang: Gang | None = None) -> Job:
    task = Pod.FromString(template(name, 1000))
    task.metadata.name = ""
    spec = JobSpec(tasks=[TaskGroup(template=task, count=count)], gang=gang)
    return Job(metadata=ObjectMeta(name=name), spec=spec)
