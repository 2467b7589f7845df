"""Mounts, terminals, signals and measurements of containers, with a real Podman."""

import contextlib
import os

import psutil
import pytest

from podyard.manifests import from_dict
from podyard_agent import mounts
from podyard_agent.launch_spec import MountSpec
from podyard_agent.process_runner import StartError
from tests.agent.podman import IMAGE, PodmanYard
from tests.agent.terminal import Terminal, check_shell
from tests.agent.test_containers import IDLE, boxed, processes_of, until_it_says
from tests.support.processes import eventually, open_to_pods

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    with contextlib.closing(PodmanYard(tmp_path_factory.mktemp("box"))) as yard:
        for name in ("data", "data/private", "data/private/in", "reference", "outside", "disk"):
            (yard.folder / name).mkdir()
            open_to_pods(yard.folder / name)
            (yard.folder / name / "file").write_text(f"in {name}\n")
        (yard.folder / "data" / "private").chmod(0o700)
        (yard.folder / "data" / "escape").symlink_to("../outside")
        (yard.folder / "shortcut").symlink_to("data")
        yard.import_image()
        yard.serve()
        yard.agent("a", "--allow-mount", "shortcut", "--allow-mount", "reference:ro")
        yield yard


def run(yard, script, *flags):
    return yard.run("run", "--wait", "--image", IMAGE, *flags, "--", "sh", "-c", script)


def test_allowed_folders_are_mounted(yard):
    flags = (
        "--mount",
        "data:/d",
        "--mount",
        "./reference/file:/etc/r:ro",
        "--mount",
        "data:/ro:ro",
    )
    done = run(yard, "cat /d/file /etc/r; echo made > /d/new; touch /ro/other", *flags)
    assert done.stdout.splitlines()[:2] == ["in data", "in reference"]
    assert "Read-only file system" in done.stdout
    assert (yard.folder / "data" / "new").read_text() == "made\n"


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("outside", "no folder that `podyard agent --allow-mount` names"),
        ("data/escape", "no folder that `podyard agent --allow-mount` names"),
        ("reference", "allows it only read-only"),
        ("data/absent", "No such file or directory"),
        ("data/private/in", "Permission denied on this node as nobody"),
    ],
)
def test_other_folders_are_not(yard, source, why):
    done = run(yard, "cat /m/file", "--mount", f"{source}:/m")
    assert (done.returncode, why in done.stderr) == (126, True), done.stderr


def with_volume(yard, name, source, first, second, **second_mount):
    def container(name, script, **mount):
        mounted = [{"name": "v", "mountPath": "/v", **mount}]
        return {
            "name": name,
            "image": IMAGE,
            "command": ["sh", "-c", script],
            "volumeMounts": mounted,
        }

    spec = {
        "volumes": [{"name": "v", **source}],
        "initContainers": [container("first", first)],
        "containers": [container("second", second, **second_mount)],
    }
    yard.client.submit([from_dict({"kind": "Pod", "metadata": {"name": name}, "spec": spec})])
    return yard.ended(name)


def test_containers_share_an_empty_dir_which_they_cannot_turn_into_a_way_out(yard):
    empty = {"emptyDir": {}}
    assert with_volume(yard, "shares", empty, "echo hi > /v/f", "cat /v/f").exit_code == 0
    assert yard.output("shares") == "hi\n"
    eventually(lambda: not list(yard.tmp.glob("podyard-*/volume-v")))
    attempt = with_volume(yard, "tricks", empty, "ln -s /etc /v/sub", "true", subPath="sub")
    assert "its subPath sub leads out of it" in attempt.message


def test_a_bound_local_volume_is_mounted(yard):
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}
    volume = shared | {
        "capacity": {"storage": "1Gi"},
        "local": {"path": str(yard.folder / "disk")},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
    }
    claim = shared | {"resources": {"requests": {"storage": "1Gi"}}}
    late = {
        "provisioner": "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    objects = [
        {"kind": "StorageClass", "metadata": {"name": "local"}, **late},
        {"kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": volume},
        {"kind": "PersistentVolumeClaim", "metadata": {"name": "mine"}, "spec": claim},
    ]
    yard.client.apply_objects(map(from_dict, objects))
    source = {"persistentVolumeClaim": {"claimName": "mine"}}
    assert with_volume(yard, "claims", source, "true", "cat /v/file").exit_code == 0
    assert yard.output("claims") == "in disk\n"


def test_a_mount_that_is_not_what_was_checked_is_noticed(yard):
    data = str(yard.folder / "data")
    flags = ("--name", "mounted", "--image", IMAGE, "--mount", "data:/m")
    yard.run("run", *flags, "--", "sh", "-c", "echo up; exec sleep 600")
    until_it_says(yard, "mounted", "up")
    pid = processes_of(yard, "mounted")[0].pid

    def verify(root, target):
        spec = MountSpec(volume="v", root=root, target=target, private=False)
        mounts.verify([mounts.Mount(spec, "", os.stat(root))], pid)

    verify(data, "/m")
    with pytest.raises(StartError, match="it was replaced"):
        verify(str(yard.folder), "/m")
    with pytest.raises(StartError, match="leads through a link"):
        verify(data, "/elsewhere")
    yard.client.cancel("mounted", grace_period=0)
    yard.ended("mounted")


def test_a_container_is_entered_signalled_and_measured(yard):
    script = f"trap 'echo warned' USR1; echo up; {IDLE}"
    yard.client.submit([boxed("box", script, env={"OWN": "2", "TEXT": "a\nb"}, working_dir="/w")])
    until_it_says(yard, "box", "up")
    inside = "echo $(id -u) $OWN $TEXT $PWD; cat; exit 4"
    done = yard.run("exec", "-i", "box", "--", "sh", "-c", inside, input="piped")
    assert (done.returncode, done.stdout) == (4, "65534 2 a b /w\npiped")
    check_shell(Terminal(yard, "exec", "-it", "box", "--", "sh"))

    def sleeps():
        with contextlib.suppress(psutil.Error):
            return any(each.cmdline() == ["sleep", "601"] for each in processes_of(yard, "box"))
        return sleeps()

    client = yard.spawn("exec", "box", "--", "sleep", "601")
    eventually(sleeps)
    yard.kill(client)
    eventually(lambda: not sleeps())

    yard.client.signal("box", "USR1")
    until_it_says(yard, "box", "warned")
    assert yard.client.measure(["box"])[0].memory_bytes > 0
    yard.client.cancel("box", grace_period=0)
    assert yard.ended("box").usage.peak_memory_bytes > 0


def test_an_interactive_container_has_a_terminal_or_pipes(yard):
    check_shell(Terminal(yard, "run", "-it", "--image", IMAGE, "--", "sh"))
    done = yard.run("run", "-i", "--image", IMAGE, "--", "cat", input="a\x10\x11b")
    assert (done.returncode, done.stdout) == (0, "a\x10\x11b")


def test_a_container_is_stopped_with_its_images_signal(yard):
    yard.import_image("quits:1", "STOPSIGNAL SIGQUIT")
    yard.client.submit([boxed("quits", f"trap 'exit 9' QUIT; echo up; {IDLE}", image="quits:1")])
    until_it_says(yard, "quits", "up")
    yard.client.cancel("quits")
    assert yard.ended("quits").exit_code == 9
