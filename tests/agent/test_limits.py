"""Limits on plain processes. Version 2's files are also checked in folders that imitate them."""

import errno
import logging
import os
from pathlib import Path

import pytest

from podyard_agent.cgroup import Cgroup
from podyard_agent.cgroup_parent import find_cgroup_parent
from podyard_cli.commands.run import run
from podyard_cli.terminal import UsageFailure
from tests.agent.yard import GATE, alive
from tests.support.postgres import missing


def test_limits_hold_and_their_cgroups_go(yard):
    if "enforce processes' memory and cpu limits" not in yard.agent("a").log.read_text():
        missing("a cgroup that the agent may divide")
    yard.submit("hog", "head -c 200000000 /dev/zero | tail >/dev/null", limits={"memory": "16Mi"})
    yard.submit("shot", "kill -9 $$", limits={"memory": "16Mi"})
    yard.submit("piped", "tail /dev/zero | cat", limits={"memory": "16Mi"})
    assert "OOMKilled" in yard.ended("piped").message
    assert "137 (OOMKilled: out of memory, with a limit of 16Mi)" in yard.ended("hog").message
    assert yard.ended("shot").message == "container main ended with exit code 137"

    for name in ("ends", "orphaned"):
        # Only its cgroup knows a process that has left both its session and its environment.
        hidden = f"env -i setsid sh -c 'echo $$ > {name}.hidden; exec sleep 600'"
        script = f"echo $PPID > {name}.pid; {hidden} & {GATE}"
        yard.submit(name, script, limits={"cpu": "250m", "memory": "64Mi"}, requeue="Never")
        child = yard.process(f"{name}.hidden")
        cgroup = yard.held("a")[name]["commands"][0]["cgroup"]
        folders = {key: Path(folder) for key, folder in cgroup["folders"].items()}
        quota = folders["cpu"] / ("cpu.max" if cgroup["unified"] else "cpu.cfs_quota_us")
        assert quota.read_text().split()[0] == "25000"
        for folder in folders.values():
            assert str(child.pid) in (folder / "cgroup.procs").read_text().split()
            assert str(os.getpid()) in (folder.parent / "cgroup.procs").read_text().split()
        if name == "ends":
            yard.release(name)
        else:
            yard.process(f"{name}.pid").kill()
        yard.ended(name)
        assert not alive(child)
        assert not any(folder.exists() for folder in folders.values())


def test_run_refuses_a_limit_that_cannot_be_meant(yard):
    for limit, words in {
        "memory=512m": "write 512Mi",
        "disk=1": "limit cpu or memory",
        "cpu=1": "reserves more than",
    }.items():
        with pytest.raises(UsageFailure, match=words):
            run(["true"], cpu="2", limit=[limit], server=yard.address)


def imitate_v2(root, own, members):
    home = root / "c g" / own.removesuffix("/podyard-agent")
    (root / "c g" / own).mkdir(parents=True)
    (root / "cgroup").write_text(f"0::/{own}\n")
    (root / "mountinfo").write_text(f"1 0 0:1 / {root}/c\\040g rw shared:4 - cgroup2 cgroup2 rw\n")
    for name, text in {"controllers": "cpu memory", "type": "domain", "procs": members}.items():
        (home / f"cgroup.{name}").write_text(text)
    return home


@pytest.mark.parametrize("own", ["a.scope", "a.service/podyard-agent"])
def test_under_v2_the_agent_lives_in_a_leaf_beside_its_pods(tmp_path, own):
    alone = str(os.getpid()) if own == "a.scope" else ""
    home = imitate_v2(tmp_path, own, alone)
    cgroup = Cgroup(find_cgroup_parent(tmp_path).child_spec({"memory": 2**20, "cpu": 500}))
    if alone:
        assert (home / "podyard-agent" / "cgroup.procs").read_text() == alone
    cgroup.create()
    (folder,) = (each.parent for each in home.glob("*/memory.max"))
    limits = [(folder / name).read_text() for name in ("memory.max", "cpu.max")]
    assert limits == [str(2**20), "50000 100000"]
    (folder / "memory.events").write_text("oom 3\noom_kill 2\n")
    assert cgroup.oom_kills() == 2


@pytest.mark.parametrize(
    ("own", "others", "remedy"),
    [("session.scope", " 1", "systemd-run --scope"), ("a.service", "", "DelegateSubgroup=")],
)
def test_an_agent_that_cannot_enforce_limits_says_so(tmp_path, caplog, own, others, remedy):
    home = imitate_v2(tmp_path, own, f"{os.getpid()}{others}")
    before = set(home.iterdir())
    with caplog.at_level(logging.WARNING):
        assert find_cgroup_parent(tmp_path).child_spec({"memory": 2**20}) is None
    assert "memory and cpu limits are not enforced" in caplog.text
    assert remedy in caplog.text
    assert set(home.iterdir()) == before


@pytest.mark.parametrize(
    ("uid", "code", "remedy"),
    [
        (0, errno.EROFS, "outside its container or sandbox"),
        (0, errno.EACCES, "write access to it"),
        (1000, errno.EACCES, "or run it as root"),
    ],
)
def test_the_remedy_for_closed_cgroups_fits_the_cause(
    tmp_path, caplog, monkeypatch, uid, code, remedy
):
    def refuse(path):
        raise OSError(code, os.strerror(code))

    (tmp_path / "cgroup").write_text("1:memory:/\n")
    (tmp_path / "mountinfo").write_text(f"1 0 0:1 / {tmp_path} ro - cgroup cgroup rw,memory\n")
    (tmp_path / "memory.limit_in_bytes").touch()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "mkdir", refuse)
        patch.setattr(os, "geteuid", lambda: uid)
        assert not find_cgroup_parent(tmp_path).folders
    assert caplog.messages[-1].endswith(remedy)
