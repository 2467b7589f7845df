"""What a pod has around it: enforced requests, secrets, and its submitter's umask and limits."""

import itertools
import os
import resource
import subprocess
from random import Random

import pytest

import podyard
from podyard.manifests import from_dict
from podyard_agent.cpu_pinning import CpuPool, find_numa_nodes
from podyard_agent.pod_secrets import with_secrets
from tests.agent.yard import GATE
from tests.support.postgres import missing
from tests.support.processes import PODYARD

CPUS = "grep Cpus_allowed_list /proc/self/status | cut -f2"


def test_enforced_requests_limit_memory_and_pin_cpus_across_a_restart(yard):
    flags = ("--enforce-requests", "--cpu", "2")
    agent = yard.agent("strict", *flags)
    if "a memory request is also a limit" not in agent.log.read_text():
        missing("a cgroup that the agent may divide")
    if len(os.sched_getaffinity(0)) < 2:
        missing("a second CPU")
    yard.submit("hog", "tail /dev/zero", node="strict", memory="16Mi", limits={"memory": "1Ti"})
    assert "out of memory, with a limit of 16Mi" in yard.ended("hog").message

    def pinned(name):
        script = f"echo $({CPUS}) $OMP_NUM_THREADS > {name}.cpus; {GATE}"
        yard.submit(name, script, node="strict", cpu=1)
        cpu, threads = yard.line(f"{name}.cpus").split()
        assert threads == "1"
        return int(cpu)

    first = pinned("first")
    yard.running("first")
    assert yard.run("exec", "first", "--", "sh", "-c", CPUS).stdout == f"{first}\n"
    yard.kill(agent)
    yard.agent("strict", *flags)
    assert pinned("second") != first
    yard.release("first")
    assert pinned("third") == first


def test_cpus_come_from_as_few_numa_nodes_as_can_be():
    random = Random(1)
    nodes = [list(range(start, start + size)) for start, size in ((0, 8), (8, 8), (16, 4))]
    pool, held = CpuPool(nodes), []
    for _ in range(500):
        if held and random.random() < 0.45:
            pool.release(held.pop(random.randrange(len(held))))
            continue
        free = [set(node).difference(*held) for node in nodes]
        count = random.randint(1, 10)
        groups = (each for size in (1, 2, 3) for each in itertools.combinations(free, size))
        fewest = next((len(each) for each in groups if sum(map(len, each)) >= count), 0)
        cpus = pool.take(count)
        assert len(set(cpus) & set().union(*free)) == len(cpus) == (count if fewest else 0)
        assert sum(not node.isdisjoint(cpus) for node in free) == fewest
        held.append(cpus)


def test_the_threads_of_a_core_stay_together(tmp_path, monkeypatch):
    files = {
        "node/node0/cpulist": "0-1,4-5",
        "node/node1/cpulist": "2-3,6-7",
        "node/node2/cpulist": "",
    }
    files |= {f"cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(7)))
    assert find_numa_nodes(tmp_path) == [[0, 4, 1, 5], [2, 6, 3]]


def test_a_pod_has_its_submitters_umask_and_limits(yard):
    yard.agent("lax")
    _, hard = resource.getrlimit(resource.RLIMIT_STACK)
    script = "touch made; ulimit -s; ulimit -n"
    run = [*PODYARD, "run", "--wait", "--output", "out", "--", "sh", "-c", script]
    shell = ["sh", "-c", 'umask 077; ulimit -Ss $(ulimit -Hs); ulimit -Sn 99; exec "$@"', "-"]
    done = subprocess.run(
        shell + run, env=yard.env, cwd=yard.folder, capture_output=True, text=True
    )
    assert done.stdout.split() == ["unlimited" if hard < 0 else str(hard // 1024), "99"]
    assert {(yard.folder / name).stat().st_mode & 0o777 for name in ("made", "out")} == {0o600}

    yard.submit(
        "greedy", "ulimit -Sn; ulimit -Hn", "lax", annotations={"podyard/ulimits": "nofile=-1"}
    )
    yard.submit("odd", "true", "lax", annotations={"podyard/ulimits": "nproc=1"})
    yard.ended("greedy")
    assert set(yard.output("greedy").split()) == {
        str(resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    }
    assert "it can set core, memlock" in yard.ended("odd").message


@pytest.fixture
def secrets(tmp_path):
    (tmp_path / "secrets" / "default" / "db").mkdir(parents=True)
    (tmp_path / "secrets").chmod(0o700)
    (tmp_path / "secrets" / "default" / "db" / "PASSWORD").write_text("open sesame\n")
    return tmp_path / "secrets"


def test_a_secret_reaches_its_namespaces_pods_and_never_the_server(yard, secrets):
    yard.agent("keeper", "--secrets-dir", secrets)
    flags = ("--wait", "--node-selector", "kubernetes.io/hostname=keeper", "--secret", "db")
    check = ("--", "sh", "-c", "echo $PASSWORD | rev")
    assert yard.run("run", *flags, *check, env={"PASSWORD": "stale"}).stdout == "emases nepo\n"
    assert yard.run("run", *flags, "-e", "PASSWORD=own", *check).stdout == "nwo\n"
    assert (
        "cannot read the secret other/db" in yard.run("run", "-n", "other", *flags, *check).stderr
    )
    assert not any(b"sesame" in path.read_bytes() for path in yard.home.glob("podyard.db*"))
    assert "--secret" in yard.run("run", "--secret", "../other/db", "true").stderr


def resolved(folder, **fields):
    pod = from_dict({"kind": "Pod", "spec": {"containers": [fields]}})
    pod.metadata.namespace = "default"
    container = with_secrets(pod.spec.containers[0], pod.metadata, folder)
    return {each.name: each.value for each in container.env}


def from_key(name, key, optional=False):
    ref = {"name": name, "key": key, "optional": optional}
    return {"name": "V", "valueFrom": {"secretKeyRef": ref}}


def test_secrets_follow_the_rules_of_kubernetes(secrets):
    every = {"secretRef": {"name": "db"}}
    absent = {"secretRef": {"name": "none", "optional": True}}
    (secrets / "default" / "db" / "PASSWORD~").write_text("old")
    env = [{"name": "PASSWORD", "value": "own"}, from_key("db", "PASSWORD")]
    assert resolved(secrets, envFrom=[every, every | {"prefix": "DB_"}, absent], env=env) == {
        "PASSWORD": "own",
        "DB_PASSWORD": "open sesame",
        "V": "open sesame",
    }
    assert resolved(secrets, env=[from_key("db", "USER", True), from_key("none", "K", True)]) == {}
    for folder, name, why in ((secrets, "db", "no key USER"), (None, "db", "no --secrets-dir")):
        with pytest.raises(podyard.Refusal, match=why):
            resolved(folder, env=[from_key(name, "USER")])


@pytest.mark.parametrize(
    ("saved", "value"),
    [
        (b"a b ", "a b "),
        (b"\xef\xbb\xbfa\r\n", "a"),
        (b"a\r\nb\r\n", "a\nb\n"),
        ("a".encode("utf-16"), None),
        (b"a\0", None),
    ],
)
def test_a_secret_is_read_as_people_save_it(secrets, saved, value):
    (secrets / "default" / "db" / "K").write_bytes(saved)
    if value is None:
        with pytest.raises(podyard.Refusal, match="its key K is not UTF-8 text"):
            resolved(secrets, env=[from_key("db", "K")])
    else:
        assert resolved(secrets, env=[from_key("db", "K")]) == {"V": value}
