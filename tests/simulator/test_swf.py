"""`podyard simulate --swf`, held to calculations that use none of the simulator's code."""

import csv
import gzip
import json
import math
import subprocess
from random import Random
from statistics import fmean

import pytest

from podyard_cli.app import dispatch
from podyard_cli.terminal import Failure
from podyard_service.engine.core import Engine
from podyard_service.simulator import replay as replaying
from podyard_service.simulator.swf import read_log
from tests.support.processes import PODYARD


def line(number, submit, run, processors, limit, allocated=-1):
    fields = number, submit, 7, run, allocated, -1, -1, processors, limit, -1, 1, 3, *[-1] * 6
    return " ".join(map(str, fields)) + "\n"


HEADER = "; Computer: test\n; MaxProcs: 4\n"
# Job 8 waits for the whole machine until 1100, and job 9 is too long to pass it.
LOG = HEADER + line(7, 1000, 100, 3, 100) + line(8, 1010, 5, 4, 60) + line(9, 1020, 900, 1, 500)
STARTS = "job,start\n7,1000\n8,1100\n9,1105\n"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "log.swf"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def simulate(capsys, tmp_path):
    def run(path, *args):
        starts = tmp_path / "starts.csv"
        words = "simulate", "--swf", path, "--starts", starts, "-o", "json", *args
        assert dispatch(list(map(str, words))) == 0
        return json.loads(capsys.readouterr().out), starts.read_text()

    return run


@pytest.mark.parametrize(
    ("flags", "order"),
    [
        ([], "Arrival"),
        (["--order", "arrival"], "Arrival"),
        (["--order", "short-first"], "ShortFirst"),
    ],
)
def test_order_is_that_of_the_default_queue(saved, simulate, monkeypatch, flags, order):
    seen = set()
    schedule = Engine.schedule

    def observed(engine, now):
        seen.add(engine.queries.queues()["default"].spec.order)
        schedule(engine, now)

    monkeypatch.setattr(Engine, "schedule", observed)
    simulate(saved(LOG), *flags)
    assert seen == {order}


def random_log(seed, machine):
    """A log's text, and its usable jobs as (number, submit, run, processors, limit)."""
    rng = Random(seed)
    text = f"; MaxProcs: {machine}\n"
    usable = []
    for number in rng.sample(range(1, 1000), 60):
        submit = 5000 + 20 * rng.randrange(100)
        processors = rng.randint(1, machine)
        limit = rng.choice([5, 60, 300])
        run = rng.choice([limit, rng.randint(1, limit)])
        job = {"submit": submit, "run": run, "processors": processors, "limit": limit}
        if rng.random() < 0.25:
            flaws = [("submit", -1), ("run", 0), ("limit", -1), ("processors", 0)]
            flaws += [("processors", machine + 1), ("allocated", machine + 1)]
            job.update([rng.choice(flaws)])
        else:
            usable.append((number, submit, run, processors, limit))
            job |= rng.choice([{"allocated": machine}, {"processors": -1, "allocated": processors}])
            if run == limit:
                job["run"] += rng.choice([0, 30])
        text += line(number, **job)
    return text, sorted(usable, key=lambda job: job[1])


@pytest.mark.parametrize(("seed", "machine", "first"), [(1, 8, 99), (2, 3, 25), (3, 93_000, 99)])
def test_jobs_and_measures_agree_with_a_calculation(saved, simulate, seed, machine, first):
    text, jobs = random_log(seed, machine)
    jobs = jobs[:first]
    read = read_log(saved(text), first).jobs
    assert [(j.number, j.submit, j.run, j.processors, j.limit) for j in read] == jobs

    result, written = simulate(saved(text), "--first", first)
    starts = {int(row["job"]): int(row["start"]) for row in csv.DictReader(written.splitlines())}
    assert len(starts) == len(jobs) == result["succeeded"] == result["jobs"]["ended"]
    spans = [(starts[number], starts[number] + run, size) for number, _, run, size, _ in jobs]
    for now in starts.values():
        assert sum(size for start, end, size in spans if start <= now < end) <= machine
    waits = sorted(starts[number] - submit for number, submit, *_ in jobs)
    assert waits[0] == 0 < waits[-1]
    found = result["jobs"]["wait_seconds"]
    assert found["mean"] == pytest.approx(fmean(waits))
    assert (found["p95"], found["max"]) == (waits[math.ceil(0.95 * len(waits)) - 1], waits[-1])
    slowdowns = [max(1, (starts[n] + run - submit) / max(run, 10)) for n, submit, run, *_ in jobs]
    assert result["jobs"]["bounded_slowdown"] == pytest.approx(fmean(slowdowns))
    offered = machine * (max(end for _, end, _ in spans) - jobs[0][1])
    used = sum((end - start) * size for start, end, size in spans)
    assert result["utilisation"]["cpu"] == pytest.approx(used / offered)


def test_the_command_gives_a_table_a_report_and_the_starts(saved, tmp_path):
    path = saved(LOG + line(10, 1030, -1, 1, 60))
    files = "--starts", tmp_path / "s.csv", "--report", tmp_path / "r.html"
    done = subprocess.run(
        [*PODYARD, "simulate", "--swf", path, *files], capture_output=True, text=True, check=True
    )
    row = dict(zip(*map(str.split, done.stdout.splitlines()), strict=True))
    # The waits are 0, 90 and 85 s, and the slowdowns 1, 9.5 and 1.17.
    shown = [row[name] for name in ("SUCCEEDED", "JOB-WAIT", "JOB-P95", "JOB-MAX", "SLOWDOWN")]
    assert shown == ["3/3", "58s", "1m30s", "1m30s", "3.89"]
    assert "left out 1 job(s)" in done.stderr
    assert (tmp_path / "s.csv").read_text() == STARTS
    assert "<td>1m30s</td><td>3.89</td>" in (tmp_path / "r.html").read_text()


def test_every_processor_can_hold_a_job_and_numbers_may_repeat(saved, simulate):
    _, starts = simulate(saved("; MaxProcs: 120\n" + line(1, 0, 10, 1, 10) * 121))
    assert starts == "job,start\n" + "1,0\n" * 120 + "1,10\n"


def test_only_jobs_that_started_have_a_row(saved, simulate):
    assert simulate(saved(LOG), "--until", "50s")[1] == "job,start\n7,1000\n"


SAVED_AS = {
    "crlf": LOG.replace("\n", "\r\n"),
    "cr": LOG.replace("\n", "\r"),
    "bom and latin-1": b"\xef\xbb\xbf; Link\xf6ping \x85 1\n" + LOG.encode(),
    "bom before the header": "\ufeff" + LOG.partition("\n")[2],
    "utf-16": LOG.encode("utf-16"),
    "tabs": LOG.replace(" ", "\t"),
    "blank lines and indents": LOG.replace("\n", "\n \n\n  "),
    "floats": LOG.replace(" 100 ", " 100.75 ").replace(" 1000 ", " 1e3 ").replace("-1", "-1.00"),
    "no last newline": LOG.rstrip(),
    "gzip under any name": gzip.compress(LOG.encode(), mtime=0),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_log_is_read_however_it_was_saved(saved, simulate, way):
    assert simulate(saved(SAVED_AS[way]))[1] == STARTS


BAD = {
    "log.swf:6: '10 20 30' has only 3 field": LOG + "10 20 30\n",
    r"log.swf:6: field 4 \(run time\) is 'long'": LOG + line(10, 0, "long", 1, 1),
    r"log.swf:6: field 9 \(requested time\) is 'inf'": LOG + line(10, 0, 1, 1, "inf"),
    "log.swf:6: .* more than 100 years": LOG + line(10, 10**13, 1, 1, 1),
    "log.swf:2: no MaxProcs header": LOG.replace("; MaxProcs: 4\n", ""),
    "log.swf:3: no MaxProcs header": LOG.replace("MaxProcs: 4", "MaxProcs: -1"),
    "no usable job among 1;": HEADER + line(1, 0, 10, 1, -1),
    "no usable job among 0;": "",
    "gzip file is cut short, after line 5": gzip.compress(LOG.encode())[:-4],
    "gzip file is damaged": gzip.compress(LOG.encode())[:-8] + bytes(8),
    "log.swf:1: this is neither text nor gzip": b"PK\x03\x04\x00\x00",
}


@pytest.mark.parametrize("expected", BAD)
def test_a_bad_log_names_the_cause_and_writes_nothing(saved, simulate, tmp_path, expected):
    with pytest.raises(Failure, match=expected):
        simulate(saved(BAD[expected]))
    assert not (tmp_path / "starts.csv").exists()


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("--swf absent.swf", "cannot read absent.swf"),
        ("--swf log.swf --starts absent/s.csv", "cannot write absent/s.csv: No such file"),
        ("--swf log.swf --starts .", "cannot write .: Is a directory"),
        ("--swf log.swf --starts ./log.swf", "--swf and --starts name the same file"),
        ("--swf log.swf --starts s --report s", "--starts and --report name the same file"),
        ("--swf log.swf --starts s --speed 2", "which --speed changes"),
        ("--swf log.swf --starts s --profile binpack,gpu-pack", "one profile"),
        ("--swf log.swf -f x", "drop -f"),
        ("--swf log.swf --nodes x", "drop --nodes"),
        ("--swf log.swf --pods x", "drop --pods"),
        ("--swf log.swf --snapshot", "drop --snapshot"),
        ("--swf log.swf --fill 1", "drop --fill"),
        ("--swf log.swf --copies 2", "drop --copies"),
        ("--swf log.swf --run-time 1m", "drop --run-time"),
        ("-f x --order short-first", "--order goes with --swf"),
        ("-f x --first 5", "--first goes with --swf"),
        ("-f x --starts s", "--starts goes with --swf"),
    ],
)
def test_wrong_usage_is_refused_before_the_run(saved, monkeypatch, args, expected):
    monkeypatch.chdir(saved(LOG).parent)
    monkeypatch.setattr(replaying, "replay", lambda *_: pytest.fail("the run started"))
    with pytest.raises(Failure, match=expected):
        dispatch(["simulate", *args.split()])
