"""Time a large array's acceptance and a large gang's binds, on a real server with 5,000 nodes."""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import scratch, workloads
from benchmarks.podyard_driver import Podyard
from benchmarks.servers import Servers
from podyard.manifests import from_dict
from podyard.v1.job_pb2 import Gang, Job, JobSpec, TaskGroup
from podyard.v1.pod_pb2 import Pod

TASKS = 100_000
MEMBERS = 1_000


def job(name: str, count: int, gang: Gang | None = None) -> Job:
    template = from_dict(workloads.pod("task", name, millicores=1000))
    assert isinstance(template, Pod)
    message = Job(spec=JobSpec(tasks=[TaskGroup(template=template, count=count)], gang=gang))
    message.metadata.name = name
    return message


async def run(folder: Path) -> dict[str, float]:
    """Seconds, from the submit to its answer for the array, and to the last Bind for the gang."""
    with tempfile.TemporaryDirectory(prefix="bench-", dir=folder) as directory:
        driver = Podyard(Servers(Path(directory)), None)
        try:
            await driver.start_api()
            await driver.add_cluster(workloads.build("basic", pods=1))
            await driver.start_watcher()
            start = time.monotonic()
            await driver.submit_job(job("gang", MEMBERS, Gang()))
            await driver.until_bound(f"gang-{index}" for index in range(MEMBERS))
            middle = time.monotonic()
            await driver.submit_job(job("array", TASKS))
            return {
                f"a gang of {MEMBERS:,} is bound": middle - start,
                f"an array of {TASKS:,} is accepted": time.monotonic() - middle,
            }
        finally:
            await driver.stop_watcher()
            driver.servers.kill()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.batch", description=__doc__)
    parser.add_argument("--repeats", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--dir", type=Path, help="where the server keeps its data")
    args = parser.parse_args()
    folder = scratch.disk_folder(args.dir)
    runs = [asyncio.run(asyncio.wait_for(run(folder), 300)) for _ in range(args.repeats)]
    for what in runs[0]:
        print(f"{what} in {statistics.median(each[what] for each in runs):.3f} s")


if __name__ == "__main__":
    main()
