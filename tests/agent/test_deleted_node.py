"""A node that is deleted while its agent is away stays deleted."""

import contextlib
import signal

import pytest

import podyard
from tests.agent.yard import GATE, Yard, alive
from tests.support.builders import node
from tests.support.processes import eventually
from tests.support.wire import Wire


@pytest.mark.long
@pytest.mark.parametrize("drained", [True, False], ids=["drained", "by force, then a restart"])
def test_an_agent_that_was_frozen_meanwhile_exits(tmp_path, drained):
    with contextlib.closing(Yard(tmp_path)) as yard:
        yard.serve("--node-lease", "2s")
        agent = yard.agent("a", "--runtime", "none")
        yard.submit("p", f"echo $$ >> p.pid; {GATE}")
        shell = yard.process("p.pid")
        if drained:
            yard.client.drain("a", timeout=60)
        agent.send_signal(signal.SIGSTOP)
        eventually(lambda: yard.client.get_node("a").status.HasField("silent_since"))
        yard.client.delete_node("a", force=not drained)
        if not drained:
            yard.kill(yard.server)
            yard.serve()
        agent.send_signal(signal.SIGCONT)
        assert agent.wait(60) == 0
        assert not alive(shell)
        assert list(yard.client.list_nodes()) == []
        assert len(yard.client.get_pod("p").status.attempts) == 1

        # To start the agent again is to ask for the node again.
        yard.agent("a", "--runtime", "none")
        assert yard.running("p").status.attempts[-1].number == 2


def test_only_the_deleted_nodes_of_a_gateway_go_and_another_database_gets_all(site):
    def names():
        with podyard.Client(site.address, token=site.token) as client:
            return [each.metadata.name for each in client.list_nodes()]

    site.serve()
    wire, nodes = Wire(site), [node("gone"), node("kept")]
    first = wire.subscribe(nodes=nodes)
    first.responses.cancel()
    wire.delete_node("gone")
    again = {"nodes": nodes, "position": first.position, "reconnecting": True}
    assert wire.subscribe(**again).expect("decisions").removed_nodes == ["gone"]
    assert names() == ["kept"]

    site.kill(site.server)
    site.serve("--db", site.folder / "other.db")
    Wire(site).subscribe(**again)
    assert names() == ["gone", "kept"]
