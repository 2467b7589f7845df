import json

POD = """
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: waits}
spec:
  containers: [{name: main, env: [{name: A, value: b}]}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
"""


def test_a_submitter_and_an_agent_work_with_their_own_tokens(site, shell_on, monkeypatch):
    site.serve()
    shell = shell_on(site)

    def create(name, *flags):
        return {"PODYARD_TOKEN": site.run("token", "create", name, *flags).stdout.strip()}

    # The shell puts -n before the command, and a viewer cannot be confined to a namespace.
    assert "does not go with" in shell.error("token", "create", "eve", "--role", "viewer")

    alice = create("alice", "--role", "submitter", "-n", f"{shell.namespace},more")
    fleet = create("fleet", "--role", "agent", "--node", "gpu-*")
    rows = [line.split()[:5] for line in shell.ok("token", "list").splitlines()[1:3]]
    assert rows == [
        ["alice", "submitter", f"{shell.namespace},more", "<none>", "<none>"],
        ["fleet", "agent", "<none>", "<none>", "gpu-*"],
    ]
    assert "gpu-*" in shell.run("agent", "--name", "cpu-1", env=fleet).stderr
    with monkeypatch.context() as patch:
        patch.setattr(type(site), "env", site.env | fleet)
        agent = site.spawn("agent", "--name", "gpu-1", "--ignore-pressure")

    assert shell.ok("run", "--name", "hi", "--wait", "--", "echo", "hi", env=alice) == "hi\n"
    shell.ok("apply", "-f", "-", "--dry-run", input=POD, env=alice)
    shell.ok("apply", "-f", "-", input=POD, env=alice)
    assert shell.ok("apply", "-f", "-", input=POD, env=alice).count("unchanged") == 2
    assert "gpu-1" in shell.ok("describe", "node", "gpu-1", env=alice)
    assert "claim" in shell.ok("explain", "waits", env=alice).lower()
    assert len(json.loads(shell.ok("get", "pods", "-A", "-o", "json", env=alice))["items"]) == 2
    header, row = map(str.split, shell.ok("get", "po", "waits", "-o", "wide").splitlines())
    assert row[header.index("QUEUE")] == "default"
    assert row[header.index("WAITS-IN")].endswith("Q")
    shell.ok("delete", "pod", "waits", "--wait", env=alice)
    assert "may not" in shell.error("cordon", "gpu-1", env=alice)

    assert shell.ok("token", "revoke", "fleet") == "token/fleet revoked\n"
    assert agent.wait(30) == 1
    assert "not found" in shell.error("token", "revoke", "fleet")
    assert fleet["PODYARD_TOKEN"] not in agent.log.read_text() + site.server.log.read_text()


def test_the_local_agent_follows_a_replaced_token_file(site):
    server = site.serve("--agent")
    assert site.run("run", "--wait", "--", "true").returncode == 0
    old = site.token
    (site.home / "token").write_text("replaced\n")
    assert site.run("run", "--wait", "--", "true").returncode == 0
    assert site.run("get", "pods", env={"PODYARD_TOKEN": old}).returncode == 1
    assert server.poll() is None
