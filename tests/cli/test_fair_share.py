"""Past use and a queue's owners, through the command and a real server."""

import json

from tests.support.builders import node
from tests.support.processes import eventually

QUEUE = """
kind: Queue
metadata: {name: NS}
spec:
  usageHalfLifeSeconds: 604800
  shareAmongOwners: true
  ownerLimit: {cpu: 2, pods: 10}
  order: ShortFirst
"""


def test_settings_past_use_and_owners_are_shown(shell, tmp_path):
    name, path = shell.namespace, tmp_path / "queue.yaml"
    path.write_text(QUEUE.replace("NS", name))
    shell.ok("apply", "-f", str(path))
    shell.client.register_nodes([node("n", 4)])
    shell.ok("run", "--name", "p", "--queue", name, "true")
    eventually(lambda: shell.pod("p").status.node_name)
    owner = shell.pod("p").metadata.owner

    header, row = shell.ok("get", "queue", name).splitlines()
    assert dict(zip(header.split(), row.split(), strict=True))["PAST"] == "0.0%"
    status = json.loads(shell.ok("get", "queue", name, "-o", "json"))["status"]
    assert status["pastShare"] > 0
    assert [each["name"] for each in status["owners"]] == [owner]
    for target in ([name], []):
        described = " ".join(shell.ok("describe", "queue", *target).split())
        settings = "Half-life: 7d Owners share: yes Owner limit: cpu=2,pods=10 Order: ShortFirst"
        assert settings in described
        assert f"Owners: NAME USED SHARE PAST {owner} cpu=1,pods=1 25.0% 0.0%" in described

    path.write_text(QUEUE.replace("NS", name).replace("ShortFirst", "Fifo"))
    assert "'Fifo' is not one of Arrival, ShortFirst" in shell.error("apply", "-f", str(path))
