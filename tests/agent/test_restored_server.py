"""The server comes back with an older copy of its database."""

import contextlib
import json
import shutil

import pytest

import podyard
from podyard.v1.pod_pb2 import CAUSE_NODE_LOST
from tests.agent.yard import GATE, Yard, alive
from tests.support.processes import eventually
from tests.support.proxy import Proxy

pytestmark = pytest.mark.long


@pytest.mark.parametrize("overtakes", [False, True], ids=["behind", "past"])
def test_the_agent_keeps_its_pods_and_joins_only_after_an_explicit_restore(tmp_path, overtakes):
    with contextlib.closing(Yard(tmp_path)) as yard:
        yard.serve()
        with Proxy(yard.address) as cable:
            agent, state = yard.agent("a", "--server", cable.address), yard.home / "agents" / "a"
            yard.submit("b", f"echo run >> b.runs; {GATE}", requeue="Never")
            yard.running("b")
            backup = tmp_path / "backup.db"
            assert yard.run("db", "backup", backup).returncode == 0
            yard.release("b")
            yard.ended("b")
            yard.submit("a", f"echo $$ > a.pid; {GATE}")
            shell = yard.process("a.pid")
            eventually(lambda: len(yard.held("a")) == 1)

            cable.stall()
            yard.kill(yard.server)
            seen = json.loads((state / "position.json").read_text())["revision"]
            copy = shutil.copy(backup, tmp_path / "copy.db")
            yard.serve("--db", f"sqlite:///{copy}", "--node-lease", "6s")
            for number in range(seen if overtakes else 0):
                yard.client.register_nodes([podyard.node(f"filler{number}")])
            assert (yard.client.list_pods().position.revision > seen) == overtakes
            cable.cut()
            cable.flow()
            eventually(lambda: "podyard db restore" in agent.log.read_text())
            tries = cable.requests
            eventually(lambda: cable.requests > tries + 3)
            assert agent.poll() is None
            assert alive(shell)
            assert [pod.status.phase for pod in yard.client.list_pods()] == ["Running"]
            assert agent.log.read_text().count("podyard db restore") == 1

            yard.kill(yard.server)
            restore = yard.run("db", "restore", "--force", backup)
            assert restore.returncode == 0, restore.stderr
            yard.serve()
            # The backup knows neither how b ended nor that a exists.
            assert yard.ended("b").cause == CAUSE_NODE_LOST
            eventually(lambda: not alive(shell))
            yard.submit("c", "true")
            assert yard.ended("c").exit_code == 0
            assert yard.line("b.runs") == "run"
