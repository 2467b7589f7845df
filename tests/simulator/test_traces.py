"""CSV files, and the packing experiment."""

from random import Random

import pytest

from podyard_service.engine.core import Engine
from podyard_service.simulator.errors import SimulationError
from podyard_service.simulator.openb import Size, read_nodes, read_pods
from podyard_service.simulator.packing import arrivals, pack
from podyard_service.simulator.variants import Variant
from podyard_service.simulator.workload import FOREVER, Workload

HEADER = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n"
PODS = HEADER + "a,1000,512,1,600,T4|P100\nb,2000,1024,2,1000,\n"
NODES = "sn,cpu_milli,memory_mib,gpu,model\nt4,8000,4096,2,T4\nv100,8000,4096,2,V100\n"
BINPACK = Variant("binpack", "binpack")


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (path := tmp_path / "t.csv").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        PODS,
        PODS.replace("\n", "\r\n").encode("utf-8-sig"),
        PODS.replace("\n", "\r"),
        PODS.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + PODS.replace(",", ";").replace("512", "512,0"),
        "Pods für März\n\n".encode("cp1252") + PODS.encode() + b",,,\n\n",
        PODS.replace("cpu_milli", " CPU Milli").replace("600", ' "600.0"').replace("2000", "2E+03"),
    ],
)
def test_a_file_reads_alike_however_it_was_saved(saved, content):
    sizes = [each.size for each in read_pods(saved(content))]
    assert sizes == [Size(1000, 512, 600, ("P100", "T4")), Size(2000, 1024, 2000, ())]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "found no column"),
        (NODES, "found no column num_gpu, gpu_milli"),
        (HEADER, "no row below the header"),
        (b"PK\x03\x04\0\0", "is not text"),
        (HEADER + "a,1.000,1,1,600,", "t.csv:2: cpu_milli is '1.000'; .* thousands"),
        (HEADER + "a,-1,1,1,600,", "cpu_milli is '-1'"),
        (HEADER + "a,1,1,1,0.5,", "gpu_milli is '0.5'"),
        (HEADER + "\na,1", "t.csv:3: num_gpu is empty"),
        (HEADER + "a,1,1,1,600,T4,P100", "it has 7 values"),
        (HEADER + 'a,1,1,1,600,"T4\nb,1,1,1,600,', "quotation marks"),
        (HEADER + "a,1,1,2,500,", "a share is of one GPU"),
        (HEADER + "a,1,1,1,0,", "from 1 to 1000"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(saved, content, expected):
    with pytest.raises(SimulationError, match=expected):
        read_pods(saved(content))


@pytest.mark.parametrize(("name", "expected"), [("t4", "there twice"), ("Total", "row of totals")])
def test_no_capacity_is_counted_twice(saved, name, expected):
    with pytest.raises(SimulationError, match=f"csv:4: .*{expected}"):
        read_nodes(saved(f"{NODES}{name},1,1,1,T4"))


@pytest.mark.parametrize(("most", "count"), [(1999, 3), (5000, 10), (6499, 12)])
def test_the_shuffled_list_comes_before_any_draw(saved, most, count):
    pods = read_pods(saved(HEADER + "".join(f"p,{n},1,1,500,\n" for n in range(10))))
    line = [each.size.cpu_milli for each in arrivals(pods, most, Random(1))]
    assert (len(line), len(set(line[:10]))) == (count, min(count, 10))
    assert line[:3] != [0, 1, 2]


def test_each_pod_is_submitted_alone_and_keeps_to_its_models(saved, monkeypatch):
    seen, submit = [], Engine.submit_pods

    def watched(engine, submissions, now):
        seen.append((sum(engine.queries.sub_queue_lengths().values()), len(submissions)))
        return submit(engine, submissions, now)

    monkeypatch.setattr(Engine, "submit_pods", watched)
    nodes, pods = read_nodes(saved(NODES)), read_pods(saved(HEADER + "a,1000,512,1,600,T4"))
    result = pack(nodes, pods, BINPACK, 1.3, seed=1)
    # Eight make 4.8 of the 5.2 GPUs, and each of the two T4s holds one.
    assert result.allocated == {"cpu": 2 / 16, "memory": 1 / 8, "gpu": 0.3}
    assert (result.arrived, result.placed, seen) == (1.2, 2, [(0, 1)] * 8)


@pytest.mark.parametrize(
    ("row", "fill", "expected"), [("a,1,1,0,0,", 1, "no pod asks"), ("a,1,1,1,1,", 1e308, "lower")]
)
def test_a_fill_that_cannot_be_reached_is_refused(saved, row, fill, expected):
    nodes, pods = read_nodes(saved(NODES)), read_pods(saved(HEADER + row))
    with pytest.raises(SimulationError, match=expected):
        pack(nodes, pods, BINPACK, fill, seed=1)


def test_a_trace_gives_arrivals_and_run_times(saved):
    header = "cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,scheduled_time,deletion_time\n"
    rows = "1,1,0,0,100,110,150\n1,1,0,0,120,,150\n1,1,0,0,200,200,\n"
    workload = Workload()
    workload.add_trace(read_pods(saved(header + rows), timed=True), copies=2)
    workload.speed_up(10)
    times = [(each.arrival, *each.run_times) for each in workload.arriving]
    assert times[::2] == times[1::2] == [(0, 40), (2, 30), (10, FOREVER)]
