"""Other kinds, changes to waiting pods, dry runs and node upkeep, on nodes that have no agent."""

import json

import pytest

from podyard._internal.kinds import KINDS
from podyard.v1.objects_pb2 import PriorityClass
from tests.cli.builders import add_node, bound, manifest, submit
from tests.support.processes import eventually

EVERY_KIND = """
- {kind: Namespace, metadata: {name: one}}
- {kind: Queue, metadata: {name: one}}
- {kind: PriorityClass, metadata: {name: one}, value: 70}
- {kind: PodDisruptionBudget, metadata: {name: one}, spec: {minAvailable: 25%, selector: {}}}
- kind: PersistentVolume
  metadata: {name: one}
  spec: {capacity: {storage: 7Gi}, accessModes: [ReadWriteOnce], storageClassName: a}
- kind: PersistentVolumeClaim
  metadata: {name: one}
  spec: {resources: {requests: {storage: 9Gi}}, accessModes: [ReadWriteMany]}
- {kind: StorageClass, metadata: {name: one}, provisioner: example.com/disks}
- {kind: CSINode, metadata: {name: one}, spec: {drivers: [{name: ebs, allocatable: {count: 3}}]}}
- {kind: Service, metadata: {name: one}, spec: {selector: {app: svc}}}
- {kind: ReplicationController, metadata: {name: one}, spec: {selector: {app: rc}}}
- {kind: ReplicaSet, metadata: {name: one}, spec: {selector: {matchLabels: {app: rs}}}}
- kind: StatefulSet
  metadata: {name: one}
  spec: {selector: {matchExpressions: [{key: app, operator: In, values: [a, b]}]}}
"""


def document(kind, name, **fields):
    return json.dumps({"kind": kind, "metadata": {"name": name}, **fields}) + "\n"


def own_pod(shell, name, cpu, **spec):
    spec["nodeSelector"] = {"test": shell.namespace}
    spec["containers"] = [{"resources": {"requests": {"cpu": cpu}}}]
    return document("Pod", name, spec=spec)


def test_every_kind_is_applied_shown_watched_and_deleted(shell):
    others = [kind for kind in KINDS if kind not in ("Pod", "Job", "Node")]
    kinds = ",".join(KINDS[kind].short for kind in others)
    titles = sorted(f"{kind.lower()}/one" for kind in others)
    created = shell.ok("apply", "-f", "-", input=EVERY_KIND).splitlines()
    assert sorted(created) == [f"{title} created" for title in titles]

    tables, described = shell.ok("get", kinds, "one"), shell.ok("describe", kinds, "one")
    for fact in ("70", "25%", "7Gi", "9Gi", "example.com/disks"):
        assert fact in tables
        assert fact in described
    assert all(fact in tables for fact in ("ebs=3", "app=svc", "app=rs", "app in (a,b)", "RWX"))

    watch = shell.start("watch", kinds, "one")
    assert sorted(watch.stdout.readline().split()[2] for _ in titles) == titles
    shell.ok("delete", kinds, "one")
    assert {watch.stdout.readline().split()[1] for _ in titles} == {"DELETED"}
    assert "`podyard get priorityclasses`" in shell.error("get", "pc", "one")


def test_the_servers_complaint_about_an_object_names_its_file_and_field(shell):
    wrong = document("PriorityClass", "a", preemptionPolicy="Often")
    error = shell.error("apply", "-f", "-", input=manifest("a") + wrong)
    assert "<stdin>: priorityclass/a: preemptionPolicy: " in error
    assert shell.pods() == []


def test_apply_changes_a_waiting_pod_and_refuses_to_change_a_bound_one(shell):
    name = add_node(shell)
    shell.ok("apply", "-f", "-", input=own_pod(shell, "big", 9) + own_pod(shell, "small", 1))
    uid = shell.pod("big").metadata.uid
    assert f"Nearest miss:    {name}: needs 9 CPU, 3 free\n" in shell.ok("describe", "pod", "big")
    tolerations = [{"key": "a", "value": "b"}]
    files = own_pod(shell, "big", 9, priorityClassName=name, tolerations=tolerations)
    files += document("PriorityClass", name, value=8)
    foretold = shell.ok("apply", "-f", "-", "--dry-run", input=files)
    assert "pod/big configured (dry run): would wait" in foretold
    assert shell.pod("big").status.priority == 0
    assert shell.ok("apply", "-f", "-", input=files).endswith("pod/big configured\n")
    pod = shell.pod("big")
    assert (pod.metadata.uid, pod.status.priority, len(pod.spec.tolerations)) == (uid, 8, 1)
    assert shell.ok("apply", "-f", "-", input=files).endswith("pod/big unchanged\n")

    shell.ok("apply", "-f", "-", input=own_pod(shell, "big", 9))
    assert (shell.pod("big").status.priority, shell.pod("big").spec.tolerations) == (0, [])
    error = shell.error("apply", "-f", "-", input=own_pod(shell, "small", 1, priority=3))
    assert "only a pod that waits" in error


def test_a_pod_that_names_no_priority_returns_to_the_default_class(site, shell_on):
    site.serve()
    shell = shell_on(site)
    usual = PriorityClass(metadata={"name": "usual"}, value=5, global_default=True)
    shell.client.apply_objects([usual])
    for spec, outcome, priority in (
        ({}, "created", 5),
        ({"priority": 0}, "configured", 0),
        ({}, "configured", 5),
        ({}, "unchanged", 5),
    ):
        assert shell.ok("apply", "-f", "-", input=manifest("a", **spec)) == f"pod/a {outcome}\n"
        assert shell.pod("a").status.priority == priority


def test_a_dry_run_sees_the_servers_pods_and_the_files_classes(shell):
    name = add_node(shell)
    bound(shell, "low", cpu=3)
    expected = f"pod/high created (dry run): would go to {name} after evicting {name}/low\n"
    plain = shell.run("apply", "-f", "-", "--dry-run", input=own_pod(shell, "high", 2, priority=1))
    assert (plain.stdout, plain.stderr) == (expected, "")
    files = own_pod(shell, "high", 2, priorityClassName=name)
    rank = document("PriorityClass", name, value=1)
    assert shell.ok("apply", "-f", "-", "--dry-run", input=files + rank).endswith(expected)
    other = document("PriorityClass", "other", value=1)
    for wrong in (files, files + other):
        result = shell.run("apply", "-f", "-", "--dry-run", input=wrong)
        assert result.returncode == 1
        assert "<stdin>: pod/high: spec.priorityClassName: " in result.stderr
    (low,) = shell.pods()
    assert not low.metadata.HasField("deletion_timestamp")


def test_a_dry_run_tells_which_nodes_would_change_and_keeps_their_cordons(shell):
    def nodes(*cpus):
        metadata = ({"name": f"dry-{n}", "labels": {"test": shell.namespace}} for n in range(3))
        return "".join(
            json.dumps({"kind": "Node", "metadata": each, "status": {"capacity": {"cpu": cpu}}})
            for each, cpu in zip(metadata, cpus, strict=True)
        )

    shell.ok("apply", "-f", "-", input=nodes(1, 1, 1))
    shell.client.cordon("dry-2")
    output = shell.ok(
        "apply", "-f", "-", "--dry-run", input=nodes(1, 4, 9) + own_pod(shell, "a", 2)
    )
    outcomes = [line.split()[1] for line in output.splitlines()]
    assert outcomes == ["unchanged", "configured", "configured", "created"]
    assert output.endswith("would go to dry-1\n")
    assert shell.client.get_node("dry-1").status.capacity["cpu"] == "1"


def test_taints_follow_kubectl_and_update_adds_a_toleration(shell):
    name = add_node(shell)
    assert shell.ok("taint", "nodes", name, "a=b:NoSchedule") == f"node/{name} tainted\n"
    assert "--overwrite" in shell.error("taint", f"node/{name}", "a=c:NoSchedule")
    shell.ok("taint", "nodes", "-l", f"test={name}", "a=c:NoSchedule", "--overwrite")
    assert "Overrides:       taint a=c:NoSchedule\n" in shell.ok("describe", "node", name)
    assert "found no taint b" in shell.error("taint", name, "b-")

    shell.ok("run", "--name=a", f"--node-selector=test={name}", "--toleration=x", "true")
    assert "does not tolerate a=c:NoSchedule" in shell.ok("explain", "a", "--node", name)
    assert shell.error("update", "a", "--priority-class=x").startswith("error: --priority-class: ")
    shell.ok("update", "a", "--toleration", "a=c", "--priority", "4")
    eventually(lambda: shell.pod("a").status.node_name)
    assert [each.key for each in shell.pod("a").spec.tolerations] == ["x", "a"]
    assert shell.pod("a").status.priority == 4
    assert "only a pod that waits" in shell.error("update", "a", "--priority", "5")
    assert shell.ok("taint", name, "a-") == f"node/{name} untainted\n"


def test_drain_names_the_budget_that_blocks_and_goes_on_when_it_is_gone(shell):
    name = add_node(shell)
    bound(shell, "kept", labels={"app": "kept"})
    bound(shell, "free")
    spec = {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "kept"}}}
    shell.ok("apply", "-f", "-", input=document("PodDisruptionBudget", "guard", spec=spec))
    assert "disruptionsAllowed: 0\n" in shell.ok("describe", "pdb", "guard")
    first = shell.run("drain", name, "--timeout", "0.1s", "--grace-period", "0")
    assert first.stdout == f"node/{name} cordoned\nevicting pod {name}/free\n"
    assert (first.returncode, "stays cordoned" in first.stderr) == (1, True)
    assert "Ready,SchedulingDisabled" in shell.ok("get", "no", name)

    second = shell.start("drain", name, "--grace-period", "0")
    assert f"pod {name}/kept has to wait: budget guard" in second.stderr.readline()
    shell.ok("delete", "pdb", "guard")
    assert second.communicate()[0].endswith(f"evicting pod {name}/kept\nnode/{name} drained\n")
    assert shell.ok("uncordon", name) == f"node/{name} uncordoned\n"
    eventually(lambda: all(pod.status.node_name for pod in shell.pods()))


@pytest.mark.parametrize("flag", ["--scheduler", "--priority-class"])
def test_run_names_the_flag_that_the_server_refuses(shell, flag):
    assert shell.error("run", flag, "unknown", "true").startswith(f"error: {flag}: ")


def test_a_configuration_brings_profiles_and_a_bad_one_stops_the_start(site, shell_on):
    config = site.folder / "config.yaml"
    head = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
    config.write_text(head + "profils: []\n")
    result = site.run("serve", "--listen", "127.0.0.1:0", "--config", config)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "config.yaml" in result.stderr

    config.write_text(head + "profiles: [{schedulerName: mine}]\n")
    site.serve("--config", config)
    shell = shell_on(site)
    submit(shell, "a", scheduler_name="mine")
    assert "Scheduler:       mine\n" in shell.ok("explain", "a")
    dump = shell.ok("get", "pods", "-o", "json")
    assert "mine" in shell.error("explain", "-f", "-", input=dump)
    assert "Scheduler:       mine\n" in shell.ok("explain", "-f-", "--config", config, input=dump)
    files = manifest("b", schedulerName="mine") + document("Node", "nowhere")
    result = shell.run("apply", "-f", "-", "--dry-run", input=files)
    assert result.stdout.endswith("would go to nowhere\n")
    assert "stands in for the server's profile mine" in result.stderr
