"""An elastic gang under the real torchrun, on two hosts that are network namespaces."""

import subprocess
from pathlib import Path

import pytest

import podyard
from tests.chaos.hosts import HostCluster
from tests.support import namespaces
from tests.support.postgres import missing
from tests.support.processes import eventually

pytestmark = pytest.mark.long

TORCH = Path(__file__).parents[2] / ".tools" / "torch"  # a conda environment, from `.ci/run`

# Each worker says what the workers add up to, and they agree on when to stop.
TRAINING = """
import os, time, torch, torch.distributed as dist

dist.init_process_group("gloo")
said = False
while True:
    totals = torch.tensor([1, os.path.exists("enough")])
    dist.all_reduce(totals)
    if not said:
        with open("sums", "a") as sums:
            sums.write(f"{os.environ['PODYARD_NODE_NAME']}:{int(totals[0])}\\n")
        said = True
    if totals[1]:
        break
    time.sleep(0.1)
dist.destroy_process_group()
"""


@pytest.fixture(autouse=True)
def _needs_torch():
    if not (TORCH / "bin" / "torchrun").exists():
        missing("PyTorch in .tools/torch")


@pytest.mark.timeout(400)
@namespaces.isolated
def test_an_elastic_gang_carries_on_when_a_member_joins_late_leaves_and_returns():
    # Pods run as nobody, to whom the repository may be closed.
    (torch := namespaces.SCRATCH / "torch").mkdir()
    subprocess.run(["mount", "--bind", TORCH, torch], check=True)
    with HostCluster(node_lease=30) as cluster:
        folder = cluster.site.tmp
        (folder / "train.py").write_text(TRAINING)
        (folder / "sums").touch()
        (folder / "sums").chmod(0o666)
        cluster.serve()
        cluster.add_agent("a")
        client = podyard.Client(
            cluster.addresses, token=cluster.site.token, ca_file=cluster.ca_file
        )

        def until_the_sums_are(*expected):
            def reached():
                failed = [pod for pod in client.list_pods() if pod.status.phase == "Failed"]
                assert not failed, b"".join(p.data for p in client.logs(failed[0].metadata.name))
                return sorted((folder / "sums").read_text().split()) == sorted(expected)

            eventually(reached, timeout=120, pause=0.2)
            (folder / "sums").write_text("")

        member = podyard.pod(
            command=[f"{torch}/bin/python", f"{torch}/bin/torchrun", "train.py"],
            working_dir=str(folder),
            cpu=1,
            grace_period=1,
        )
        gang = podyard.job("train", template=member, count=2, min_members=1, one_per_node=True)
        client.submit_jobs([gang])
        until_the_sums_are("a:1")

        cluster.add_agent("b")
        until_the_sums_are("a:2", "b:2")
        client.drain("b")
        until_the_sums_are("a:1")
        client.uncordon("b")
        until_the_sums_are("a:2", "b:2")

        (folder / "enough").touch()
        assert client.wait_job("train", timeout=120).status.phase == "Succeeded"
        assert len(client.get_pod("train-0").status.attempts) == 1
        client.close()
