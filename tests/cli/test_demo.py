import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.agent.yard import alive
from tests.support.processes import eventually, open_to_pods

pytestmark = pytest.mark.long

DEMO = Path(__file__).parents[2] / "examples" / "demo.py"


@pytest.fixture
def demo(tmp_path):
    open_to_pods(tmp_path)
    with subprocess.Popen(
        [sys.executable, DEMO],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        yield process
        process.terminate()


def test_the_demo_shows_a_pod_wait_and_another_preempt(demo, tmp_path):
    output = demo.communicate()[0]
    assert demo.returncode == 0, output
    assert "\nhello from a pod\n" in output
    waited = output.index("0/3 nodes are available: 3 Insufficient cpu.")
    assert waited < output.index("\nmy turn at last\n")
    assert "would go to big after evicting default/train" in output
    assert "\nurgent work done\n" in output
    step = re.search(r"\nsaved a checkpoint at step (\d+)\n", output)[1]
    assert f"\nresuming from step {step}\n" in output
    assert list(tmp_path.iterdir()) == []


def test_ctrl_c_leaves_no_process_and_no_file(demo, tmp_path):
    assert any("--name second" in line for line in demo.stdout)
    started = psutil.Process(demo.pid).children(recursive=True)
    assert len(started) >= 4
    os.killpg(demo.pid, signal.SIGINT)
    assert demo.wait() == 130
    eventually(lambda: not any(map(alive, started)))
    assert list(tmp_path.iterdir()) == []
