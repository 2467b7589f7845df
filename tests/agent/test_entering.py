"""Reaching into running pods: exec, interactive pods, ports and signals."""

import asyncio
import hashlib
import os
import re
import socket
import subprocess
import urllib.request

import pytest

import podyard
from podyard_agent.attempt_clients import MOST_COMMANDS
from tests.agent.terminal import Terminal, check_shell
from tests.agent.yard import GATE, alive
from tests.support.processes import PODYARD, eventually

ON_A = ("--node-selector", "kubernetes.io/hostname=a")


@pytest.fixture(scope="module", autouse=True)
def agent(yard):
    # The state folder's path is too long for a socket's address.
    agent = yard.agent("a", "--cpu", "64", "--gpus", "2", "--state-dir", yard.folder / ("s" * 120))
    yard.submit("host", GATE, env={"OWN": "1"}, gpu=1, annotations={"podyard/umask": "027"})
    yard.running("host")
    return agent


def with_client(yard, work, token=None):
    async def session():
        async with podyard.AsyncClient(yard.address, token=token or yard.token) as client:
            return await work(client)

    return asyncio.run(session())


def test_a_command_has_the_pods_account_variables_folder_and_gpus(yard):
    script = 'echo "$(id -u) $OWN $PWD $CUDA_VISIBLE_DEVICES $(umask)"; echo no >/dev/stderr'
    done = yard.run("exec", "host", "--", "sh", "-c", f"{script}; exit 3")
    uid = os.geteuid() or 65534
    assert (done.returncode, done.stderr) == (3, "no\n")
    assert done.stdout == f"{uid} 1 {yard.folder} 0 0027\n"
    assert re.search(r"\w+ enters pod default/host: runs \['sh'", yard.server.log.read_text())


def test_a_command_that_ends_before_its_input_does_loses_nothing(yard):
    async def race(client):
        for _ in range(40):
            async with await client.exec("host", ["echo", "x"]) as stream:
                await asyncio.sleep(0.005)
                await stream.end_input()
                assert ([each.stdout async for each in stream], stream.exit_code) == ([b"x\n"], 0)

    with_client(yard, race)


@pytest.mark.parametrize("command", [("exec", "-i", "host"), ("run", "-i", *ON_A)])
def test_piped_bytes_arrive_whole_in_both_directions(yard, command):
    data = os.urandom(5 * 2**20)
    script = "{ tee /dev/fd/3 | sha256sum >&2; } 3>&1; exit 5"
    done = subprocess.run(
        [*PODYARD, *command, "--", "sh", "-c", script],
        input=data,
        env=yard.env,
        cwd=yard.folder,
        capture_output=True,
        timeout=90,
    )
    assert (done.returncode, done.stdout == data) == (5, True)
    assert hashlib.sha256(data).hexdigest().encode() in done.stderr


@pytest.mark.parametrize("command", [("exec", "-it", "host"), ("run", "-it", *ON_A)])
def test_a_shell_has_a_terminal(yard, command):
    check_shell(Terminal(yard, *command, "--", "bash", "--norc"))


@pytest.mark.parametrize(
    ("words", "code", "why"),
    [
        ("exec host -- no-such-program", 1, "cannot run 'no-such-program': no such program"),
        ("exec host -c other -- true", 1, "it has no container 'other'"),
        ("exec nobody -- true", 1, "not found"),
        ("exec -t host -- true", 0, "standard input is no terminal"),
        ("run -i -- no-such-program", 127, "no such program"),
        ("run -i --array 2 -- true", 2, "for one pod"),
        ("port-forward host 70000", 2, "is no port"),
        ("signal USR9 host", 2, "is no signal's name"),
    ],
)
def test_what_cannot_be_done_is_explained(yard, words, code, why):
    done = yard.run(*words.split())
    assert (done.returncode, why in done.stderr) == (code, True), done.stderr


def test_a_command_ends_with_its_client_even_behind_unread_input(yard):
    async def flood(client):
        script = "echo $$ > flooded.pid; exec sleep 600"
        async with await client.exec("host", ["sh", "-c", script]) as stream:
            command = await asyncio.to_thread(yard.process, "flooded.pid")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(stream.write(bytes(2**28)), 1)
        return command

    command = with_client(yard, flood)
    eventually(lambda: not alive(command))


def test_commands_are_limited_in_number_and_end_with_the_pod(yard):
    yard.submit("brief", GATE)
    yard.running("brief")

    streams = [yard.client.exec("brief", ["cat"]) for _ in range(MOST_COMMANDS)]
    with pytest.raises(podyard.FailedPrecondition, match="which is the most"):
        yard.client.exec("brief", ["true"])
    with streams.pop() as stream:
        stream.write(b"hi")
        stream.end_input()
        assert ([each.stdout for each in stream], stream.exit_code) == ([b"hi"], 0)
    yard.release("brief")
    assert {(*stream, stream.exit_code) for stream in streams} == {(137,)}
    assert yard.ended("brief").exit_code == 0
    assert "does not run" in yard.run("exec", "brief", "true").stderr


def test_only_the_owner_and_admins_may_enter(yard):
    create = yard.client.create_token
    ann, bob = (create(name, "submitter", namespaces=["default"]).secret for name in ("ann", "bob"))
    name = yard.run("run", *ON_A, "--", "sleep", "600", env={"PODYARD_TOKEN": ann}).stdout.strip()
    yard.running(name)

    def enter(token):
        return yard.run("exec", name, "true", env={"PODYARD_TOKEN": token})

    assert (enter(ann).returncode, enter(yard.token).returncode) == (0, 0)
    assert "which belongs to ann" in enter(bob).stderr
    assert f"bob was refused entry to pod default/{name}" in yard.server.log.read_text()
    for reach in (lambda c: c.attach(name), lambda c: c.connect(name, 22)):
        with pytest.raises(podyard.PermissionDenied):
            with_client(yard, reach, bob)


def test_closing_the_terminal_ends_its_pod(yard):
    terminal = Terminal(
        yard, "run", "-it", "--name", "left", "--grace-period", "600", *ON_A, "bash"
    )
    terminal.until_raw()
    assert terminal.ask("$PODYARD_POD_NAME") == "left"
    terminal.hang_up()
    assert yard.ended("left").exit_code == 129


@pytest.mark.long
def test_an_interactive_pod_outlasts_its_agent_but_not_its_client(yard):
    agent = yard.agent("b")
    flags = ("--name", "kept", "--node-selector", "kubernetes.io/hostname=b")
    terminal = Terminal(yard, "run", "-it", *flags, "--", "bash", "--norc")
    terminal.until_raw()
    shell = terminal.ask("$$")
    yard.kill(agent)
    terminal.expect("reconnecting")
    yard.agent("b")
    terminal.until_raw()
    assert terminal.ask("$$") == shell

    never_attached = podyard.pod("lonely", command=["touch", yard.folder.name], node_name="b")
    never_attached.spec.interactive.SetInParent()
    yard.client.submit([never_attached])
    yard.kill(terminal.process)
    for name in ("kept", "lonely"):
        assert "has had no client for 30 s" in yard.ended(name).message


def test_a_port_is_forwarded_only_if_it_is_the_pods(yard):
    (yard.folder / "page").write_bytes(page := os.urandom(3 * 2**20))
    yard.submit("web", "exec /usr/bin/python3 -um http.server --bind 127.0.0.1 0")
    yard.running("web")
    port = eventually(lambda: re.search(r"port (\d+)", yard.output("web")))[1]
    foreign = yard.address.rpartition(":")[2]
    forwarder = yard.spawn("port-forward", "web", f":{port}", f":{foreign}")
    eventually(lambda: forwarder.log.read_text().count("forwarding") == 2)
    own, other = re.findall(r"127.0.0.1:(\d+)", forwarder.log.read_text())
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(2):
        with opener.open(f"http://127.0.0.1:{own}/page", timeout=30) as answer:
            assert answer.read() == page
    with socket.create_connection(("127.0.0.1", other), 30) as refused:
        assert refused.recv(1) == b""
    assert f"none of its processes listens on port {foreign}" in forwarder.log.read_text()
    yard.client.cancel("web")
    assert (forwarder.wait(60), "pod web has ended" in forwarder.log.read_text()) == (1, True)


def test_a_signal_reaches_a_jobs_tasks_or_their_groups(yard):
    child = f'trap "echo child" USR2; echo up; {GATE}'
    script = f"trap 'echo first' USR1; trap : USR2; sh -c '{child}' & {GATE}"
    done = yard.run("run", "--name", "all", "--array", "2", *ON_A, "--", "sh", "-c", script)
    assert done.returncode == 0, done.stderr

    def said(word):
        return yard.run("logs", "all").stdout.count(word)

    eventually(lambda: said("up") == 2)
    assert yard.run("signal", "sigusr1", "all").stdout.count("was sent SIGUSR1") == 2
    eventually(lambda: said("first") == 2)
    assert yard.run("signal", "--group", "USR2", "job/all").returncode == 0
    eventually(lambda: said("child") == 2)


def test_a_warning_comes_before_the_time_limit(yard):
    script = f"trap 'echo saving; exit 0' USR1; {GATE}"
    flags = ("--wait", "--time", "1h", "--signal", "USR1@59m58s", *ON_A)
    done = yard.run("run", *flags, "--", "sh", "-c", script)
    assert (done.returncode, done.stdout) == (0, "saving\n")
