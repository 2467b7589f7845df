"""The placement examples and the dump do what their headers say."""

import json
from pathlib import Path

import pytest

from tests.support.processes import eventually

EXAMPLES = Path(__file__).parents[2] / "examples" / "manifests"
PLACEMENTS = {
    "affinity": {"cache": "ssd-1", "api": "ssd-1", "backup": "hdd-1"},
    "local-volumes": {"database": "store-2"},
    "priorities": {"ledger": "shared-1", "sweep": "shared-1"},
    "spreading": {"web-1": "north-1", "web-2": "south-1"},
    "taints": {"render": "render-1", "report": ""},
}


def settled(shell):
    eventually(lambda: all(pod.status.node_name or pod.status.message for pod in shell.pods()))
    return {pod.metadata.name: pod.status.node_name for pod in shell.pods()}


@pytest.mark.parametrize("path", sorted((EXAMPLES / "placement").iterdir()), ids=lambda p: p.stem)
def test_an_example_is_foretold_placed_read_back_and_deleted(shell, path):
    expected = PLACEMENTS[path.stem]
    foretold = shell.ok("apply", "-f", path, "--dry-run")
    for name, node in expected.items():
        outcome = f"go to {node}\n" if node else "wait: 0/1 nodes"
        assert f"pod/{name} created (dry run): would {outcome}" in foretold
    assert shell.pods() == list(shell.client.list_nodes()) == []

    assert {line.split()[1] for line in shell.ok("apply", "-f", path).splitlines()} == {"created"}
    assert settled(shell) == expected
    if path.stem == "priorities":
        urgent = shell.ok("run", "--priority-class", "urgent", "--cpu", "2", "--dry-run", "true")
        assert urgent.endswith(f" would go to shared-1 after evicting {shell.namespace}/sweep\n")
    if path.stem == "local-volumes":
        row = shell.ok("get", "pvc", "--no-headers").split()
        assert row[:3] == ["tables", "Bound", "store-2-nvme"]

    dump = shell.ok("get", "po,no,pc,pdb,sc,pv,pvc", "-o", "yaml")
    again = shell.ok("apply", "-f", path) + shell.ok("apply", "-f", "-", input=dump)
    assert {line.split()[1] for line in again.splitlines()} == {"unchanged"}
    waiting = () if path.stem == "local-volumes" else ("--wait",)  # A claim waits by itself.
    shell.ok("delete", "-f", path, "--grace-period", "1", *waiting)
    assert shell.ok("get", "po,no,pc,pdb,sc,pv,pvc", "-o", "name") == ""


def test_the_dump_is_explained_with_no_server(site):
    result = site.run("explain", "-f", EXAMPLES / "dump")
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("Pod:             default/encode\n")
    assert "Nearest miss:    worker-1: needs 4 CPU, 2.5 free\n" in result.stdout

    data = json.loads(site.run("explain", "-f", EXAMPLES / "dump", "encode", "-o", "json").stdout)
    rules = {node["name"]: node["objections"][0]["plugin"] for node in data["nodes"]}
    assert data["feasibleNodes"] == 0
    assert rules == {
        "worker-1": "NodeResourcesFit",
        "worker-2": "NodeUnschedulable",
        "control-1": "TaintToleration",
    }
