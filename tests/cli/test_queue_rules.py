"""A queue's default requests and grace periods, through the command and a real server."""

import json

RULES = """
kind: Queue
metadata: {name: NS}
spec:
  defaultRequests: {cpu: 2, memory: 1Gi}
  maxGracePeriodSeconds: 0
  reclaimGracePeriodSeconds: 120
"""
WORK = """
- kind: Pod
  metadata: {name: p}
  spec: &spec
    queue: NS
    nodeSelector: {nowhere: at-all}
    containers: [{command: ["true"], resources: {requests: {cpu: 1}}}]
- apiVersion: podyard/v1
  kind: Job
  metadata: {name: j}
  spec: {tasks: [{template: {spec: *spec}}]}
"""


def test_defaults_are_shown_and_an_unchanged_manifest_stays_unchanged(shell, tmp_path):
    def file(text):
        path = tmp_path / "manifest.yaml"
        path.write_text(text.replace("NS", shell.namespace))
        return str(path)

    def outcomes(text):
        return [line.split()[1] for line in shell.ok("apply", "-f", file(text)).splitlines()]

    assert outcomes(f"{RULES}---{WORK}") == ["created"] * 3
    described = " ".join(shell.ok("describe", "queue", shell.namespace).split())
    assert "Maximum grace: 0s Reclaim grace: 2m Default request: cpu=2,memory=1Gi" in described
    dumped = shell.ok("get", "pod", "p", "-o", "json")
    (container,) = json.loads(dumped)["spec"]["containers"]
    assert container["resources"] == {"requests": {"cpu": "1", "memory": "1Gi"}}
    assert outcomes(dumped) == ["unchanged"]
    assert outcomes(f"{RULES.replace('1Gi', '2Gi')}---{WORK}") == ["configured", *["unchanged"] * 2]
    changed = file(WORK.replace("requests: {cpu: 1}", ""))
    assert "resources.requests.cpu differs" in shell.error("apply", "-f", changed)
    refused = shell.error("run", "--queue", shell.namespace, "--grace-period", "5", "true")
    assert "allows at most 0 seconds" in refused
