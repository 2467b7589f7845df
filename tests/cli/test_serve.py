import asyncio
import signal
import socket
import stat
from types import SimpleNamespace

import pytest

from podyard import Client
from podyard_cli.serving.daemon import _local_agent, exposure
from podyard_cli.serving.home import make_home, server_token
from podyard_cli.terminal import Failure


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PODYARD_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("PODYARD_TOKEN", raising=False)
    return make_home()


def test_the_token_is_private_and_made_once(home):
    token = server_token()
    assert server_token() == token == (home / "token").read_text().strip()
    assert (mode(home), mode(home / "token")) == (0o700, 0o600)
    assert [path.name for path in home.iterdir()] == ["token"]


def test_a_token_in_the_environment_is_not_written_down(home, monkeypatch):
    monkeypatch.setenv("PODYARD_TOKEN", "mine")
    assert server_token() == "mine"
    assert list(home.iterdir()) == []


@pytest.mark.parametrize("content", ["", "\n", "two words", "é"])
def test_a_token_file_that_no_client_could_use_stops_the_server(home, content):
    (home / "token").write_text(content)
    with pytest.raises(Failure, match="token"):
        server_token()


def test_only_an_open_or_a_reachable_server_warns():
    for address in ("127.0.0.1:1", "[::1]:1", "localhost:1"):
        assert exposure(address, insecure=False) is None
    for address in ("0.0.0.0:1", "[::]:1", "head.example:1"):
        assert "no TLS" in exposure(address, insecure=False)
    assert "authentication is off" in exposure("127.0.0.1:1", insecure=True)


def test_the_server_needs_its_token_and_stops_cleanly(site):
    site.home = site.folder / "odd ?%41 home"
    server = site.serve(fresh=True)
    assert (site.home / "podyard.db").exists()
    assert site.run("get", "pods").returncode == 0
    refused = site.run("get", "pods", env={"PODYARD_TOKEN": "wrong"})
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "PODYARD_TOKEN" in refused.stderr
    server.send_signal(signal.SIGINT)
    assert server.wait(30) == 0
    assert "Traceback" not in server.log.read_text()


def test_one_process_can_be_both_server_and_agent(site):
    server = site.serve("--agent", "--insecure", fresh=True)
    assert site.run("run", "--cpu", "100m", "--wait", "--", "echo", "hi").stdout == "hi\n"
    assert not (site.home / "token").exists()
    with Client(site.address, token="any") as client:
        assert len(list(client.list_nodes())) == 1
    server.terminate()
    assert server.wait(30) == 0
    assert "Traceback" not in server.log.read_text()


def test_a_taken_port_is_one_line(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = site.run("serve", "--listen", address)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    assert address in line


@pytest.mark.parametrize(("listen", "told"), [("0.0.0.0:1", "head"), ("127.0.0.1:1", None)])
def test_the_agent_of_a_wildcard_server_tells_gangs_the_advertised_host(listen, told):
    server = SimpleNamespace(address=listen, advertised="head:1")
    agent = asyncio.run(_local_agent(server, SimpleNamespace(tls=None)))
    assert (agent.server, agent.address) == ("127.0.0.1:1", told)


def test_an_empty_database_url_is_not_taken_for_the_default(site):
    result = site.run("serve", "--db", "", "--listen", "127.0.0.1:0")
    assert (result.returncode, "--db is empty" in result.stderr) == (2, True)
