"""The Dockerfile, the Compose file and the systemd units keep up with the command."""

import json
import re
import shlex
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer
import yaml

import podyard
from podyard_cli.app import _app
from tests.support.processes import Site, eventually

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]


def command_lines():
    for name, service in SERVICES.items():
        if "build" in service:
            yield pytest.param(shlex.split(service["command"]), id=name)
    for name in ("podyard-server.service", "podyard-agent.service"):
        unit = (ROOT / "deploy/systemd" / name).read_text()
        (line,) = re.findall(r"^ExecStart=\S+/podyard (.*) \$PODYARD_FLAGS$", unit, re.MULTILINE)
        yield pytest.param(shlex.split(line), id=name)
    (line,) = re.findall(r"^CMD (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    yield pytest.param(json.loads(line), id="Dockerfile")
    page = (ROOT / "docs/deployment.md").read_text()
    for name, flags in re.findall(
        r"^# /etc/podyard/(serve|agent).*\nPODYARD_FLAGS=(.*)", page, re.M
    ):
        yield pytest.param([name, *flags.split()], id=f"{name} in the manual")


@pytest.mark.parametrize("line", list(command_lines()))
def test_the_parser_accepts(line):
    name, *flags = line
    typer.main.get_command(_app(line)).commands[name].make_context(name, flags)


def test_the_build_context_holds_every_package_of_the_wheel():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert {each.partition("/")[0] for each in packages} <= set(allowed)


def test_compose_has_no_default_secret_and_publishes_only_on_loopback():
    for service in SERVICES.values():
        secrets = [v for k, v in service["environment"].items() if re.search("TOKEN|PASSWORD", k)]
        assert secrets
        assert all(re.fullmatch(r"\$\{\w+:\?.+\}", each) for each in secrets)
        assert all(each.startswith("127.0.0.1:") for each in service.get("ports", ()))


class Container(Site):
    """A service of the Compose file as a process, with a folder in place of its volume."""

    def __init__(self, folder, service, addresses):
        super().__init__(folder)
        self.service = service
        self.addresses = addresses

    def local(self, text):
        text = re.sub(r"\$\{(\w+):\?.*\}", r"test-\1", text)
        return re.sub(
            "|".join(map(re.escape, self.addresses)), lambda m: self.addresses[m[0]], text
        )

    @property
    def env(self):
        return super().env | {k: self.local(v) for k, v in self.service["environment"].items()}

    def start(self):
        self.process = self.spawn(*map(self.local, shlex.split(self.service["command"])))

    def healthy(self):
        form, program, *arguments = self.service["healthcheck"]["test"]
        assert (form, program) == ("CMD", "python3")
        check = [sys.executable, *map(self.local, arguments)]
        return subprocess.run(check, capture_output=True).returncode == 0


@pytest.fixture
def stack(tmp_path, postgres_url):
    # While these are bound, the kernel picks their ports for no one else.
    holders = [socket.socket() for _ in range(4)]
    for holder in holders:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
    a, b, site_a, site_b = (f"127.0.0.1:{each.getsockname()[1]}" for each in holders)
    shared = {
        "postgresql://podyard@postgres/podyard": postgres_url,
        "server-a:7451": a,
        "server-b:7451": b,
    }
    own = {
        "server-a": {"0.0.0.0:7451": a, "0.0.0.0:7452": site_a, "127.0.0.1:7452": site_a},
        "server-b": {"0.0.0.0:7451": b, "0.0.0.0:7452": site_b, "127.0.0.1:7452": site_b},
        "agent-1": {},
        "agent-2": {},
    }
    tmp_path.chmod(0o711)
    stack = {name: Container(tmp_path / name, SERVICES[name], shared | own[name]) for name in own}
    yield stack
    for each in (*stack.values(), *holders):
        each.close()


@pytest.mark.long
def test_the_compose_stack_runs_pods_before_and_after_its_leader_stops(stack):
    leader, follower, *agents = stack.values()
    assert not leader.healthy()
    for each in (leader, *agents):
        each.start()
    eventually(leader.healthy, timeout=60)
    follower.start()
    eventually(follower.healthy, timeout=60)

    env = agents[0].env
    with podyard.Client(env["PODYARD_SERVER"], token=env["PODYARD_TOKEN"]) as client:

        def run_on_both():
            nodes = "agent-1", "agent-2"
            pods = [podyard.pod(command=["true"], node_name=name) for name in nodes]
            return [client.wait(ref, timeout=60).status.phase for ref in client.submit(pods).pods]

        assert run_on_both() == ["Succeeded"] * 2
        leader.process.terminate()
        assert leader.process.wait() == 0
        assert run_on_both() == ["Succeeded"] * 2
