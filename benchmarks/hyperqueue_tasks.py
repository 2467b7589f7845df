"""Prints the tasks a second that HyperQueue runs: `hyperqueue_tasks.py TASKS SLOTS COMMAND...`.

It runs in HyperQueue's own environment, with no journal. Only `echo` gets an output file. The wheel
runs server and worker inside Python and forks for each task, so the client has a process of its own
to keep that one small.
"""

import os
import subprocess
import sys
import time

from hyperqueue import Client, Job, LocalCluster
from hyperqueue.cluster import WorkerConfig


def serve(slots: int) -> None:
    with LocalCluster(server_dir=os.path.abspath("server")) as cluster:
        cluster.start_worker(WorkerConfig(cores=slots))
        subprocess.run([sys.executable, *sys.argv], check=True)


def submit(count: int, command: list[str]) -> None:
    client, warm_up, job = Client("server"), Job(), Job()
    warm_up.program(["true"])
    client.wait_for_jobs([client.submit(warm_up)])
    output = {} if command[0] == "echo" else {"stdout": None}
    tasks = [job.program(command, stderr=None, **output) for _ in range(count)]
    job.program(["touch", "end"], deps=tasks)  # its wait polls only once a second
    start = time.time()
    client.wait_for_jobs([client.submit(job)])
    print(count / (os.stat("end").st_mtime - start))


if os.path.exists("server"):
    submit(int(sys.argv[1]), sys.argv[3:])
else:
    serve(int(sys.argv[2]))
