"""What attempts have used, and use now. NVIDIA's binding is real, and its library a stand-in."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from tests.agent.yard import GATE
from tests.support.postgres import missing
from tests.support.processes import eventually

MI = 2**20
# Holds 100 MiB, and uses half a second of a CPU by its own count.
WORK = """/usr/bin/python3 -c '
import os, time
held = b"x" * 100 * 2**20
while time.process_time() < 0.5: pass
print("done", flush=True)
while not os.path.exists(os.environ["PODYARD_POD_NAME"] + ".go"): time.sleep(0.05)'"""


def test_an_attempts_processes_are_added_up_while_it_runs_and_at_its_end(yard):
    yard.agent("a")
    yard.submit("pair", f"{WORK} & {WORK}; wait", cpu=2, memory="1Gi")
    yard.running("pair")
    eventually(lambda: yard.output("pair").count("done") == 2)
    eventually(lambda: 200 * MI < yard.client.measure(["pair"])[0].memory_bytes < 260 * MI)
    header, row = (line.split() for line in yard.run("top").stdout.splitlines())
    assert header == ["NAME", "NODE", "CPUS", "MEMORY"]
    assert re.fullmatch(r"pair a \d\.\d\d/2 2\d\dMi/1Gi", " ".join(row))

    yard.release("pair")
    yard.ended("pair")
    (attempt,) = json.loads(yard.run("get", "pod", "pair", "-o", "json").stdout)["status"][
        "attempts"
    ]
    assert 1.0 <= attempt["usage"]["cpuSeconds"] < 1.6
    assert 200 * MI < int(attempt["usage"]["peakMemoryBytes"]) < 260 * MI
    assert re.search(
        r"1\.\d\ds +\d\.\d\d/2 +2\d\dMi/1Gi", yard.run("describe", "pod", "pair").stdout
    )
    assert yard.client.measure(["pair", "no-such-pod"]) == []

    yard.release("quick")
    yard.submit("quick", WORK.replace("0.5:", "0.1:"))
    usage = yard.ended("quick").usage
    assert (usage.cpu_seconds >= 0.1, usage.peak_memory_bytes > 100 * MI) == (True, True)


def test_a_gpus_use_counts_for_the_pod_whose_process_it_is(yard, tmp_path, monkeypatch):
    source = Path(__file__).with_name("nvml_stand_in.c")
    compiler = shutil.which("cc") or missing("cc")
    subprocess.run([compiler, "-shared", "-fPIC", "-o", tmp_path / "libnvidia-ml.so.1", source])
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("NVML_PID_FILE", str(yard.folder / "busy.pid"))
    yard.spawn("agent", "--name", "g", "--gpus", "1", fresh=True)
    for name in ("busy", "idle"):
        yard.submit(name, f"echo $$ > {name}.pid; {GATE}", node="g", gpu=0.5)
        yard.process(f"{name}.pid")
        yard.running(name)
    eventually(lambda: any(each.gpus for each in yard.client.measure(["busy"])))
    shown = yard.run("top", "busy", "idle").stdout.splitlines()[1:]
    assert [line.split()[-2:] for line in shown] == [["0.60/0.5", "3Gi"], ["0.00/0.5", "0"]]
    first = yard.client.measure(["busy"])
    eventually(lambda: yard.client.measure(["busy"])[0].cpus != first[0].cpus)
    yard.release("busy")
    attempt = yard.ended("busy")
    seconds = (attempt.end_time.ToDatetime() - attempt.bind_time.ToDatetime()).total_seconds()
    assert 0 < attempt.usage.gpu_seconds <= 0.6 * seconds
    assert attempt.usage.peak_gpu_memory_bytes == 3 * 2**30
