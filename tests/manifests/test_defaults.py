"""Objects mean what they mean to Kubernetes."""

import pytest
import yaml

from podyard._internal.manifests import snapshot_from_dicts
from podyard.manifests import from_dict, parse, to_dict

TEMPLATE = "template: {metadata: {labels: {app: web}}, spec: {runtimeClassName: kata}}"


def one(text):
    warnings = []
    (message,) = parse(text, source="f", warn=warnings.append)
    return message, warnings


def test_an_empty_selector_or_term_is_not_a_missing_one():
    pod, _ = one("""
kind: Pod
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{}]}
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {labelSelector: {}, namespaceSelector: null}
      - {namespaceSelector: {matchLabels: {}}}
""")
    for message in (pod, from_dict(to_dict(pod))):
        affinity = message.spec.affinity
        nodes = affinity.node_affinity.required_during_scheduling_ignored_during_execution
        terms = affinity.pod_affinity.required_during_scheduling_ignored_during_execution
        assert len(nodes.node_selector_terms) == 1
        assert [t.HasField("label_selector") for t in terms] == [True, False]
        assert [t.HasField("namespace_selector") for t in terms] == [False, True]


@pytest.mark.parametrize(
    ("annotations", "spec", "expected"),
    [
        ("", "", None),
        ("", "storageClassName: null", None),
        ("", "storageClassName: ''", ""),
        ("volume.beta.kubernetes.io/storage-class: ''", "", ""),
        ("volume.beta.kubernetes.io/storage-class: old", "storageClassName: new", "old"),
    ],
)
def test_a_claims_class_is_unset_empty_or_the_beta_annotations(annotations, spec, expected):
    body = f"metadata: {{annotations: {{{annotations}}}}}\nspec: {{{spec}}}"
    claim, _ = one(f"kind: PersistentVolumeClaim\n{body}")
    assert to_dict(claim)["spec"].get("storageClassName") == expected
    assert one(f"kind: PersistentVolume\n{body}")[0].spec.storage_class_name == (expected or "")


def test_the_beta_annotation_makes_a_default_class():
    storage, _ = one("""
apiVersion: storage.k8s.io/v1beta1
kind: StorageClass
metadata: {annotations: {storageclass.beta.kubernetes.io/is-default-class: "true"}}
""")
    assert storage.metadata.annotations["storageclass.kubernetes.io/is-default-class"] == "true"


def test_a_constraint_in_a_retired_annotation_is_named():
    _, warnings = one(
        "kind: Pod\nmetadata: {annotations: {scheduler.alpha.kubernetes.io/affinity: '{}'}}"
    )
    assert [text.endswith("has no effect; use spec.affinity") for text in warnings] == [True]


@pytest.mark.parametrize(("limit", "text"), [(0, "0"), (2, "2"), ("50%", "50%")])
def test_a_budgets_limit_is_text_inside_and_keeps_its_type_outside(limit, text):
    budget = from_dict({"kind": "PodDisruptionBudget", "spec": {"maxUnavailable": limit}})
    assert budget.spec.max_unavailable == text
    assert to_dict(budget)["spec"] == {"maxUnavailable": limit}


@pytest.mark.parametrize(
    ("version", "selector", "selects"),
    [("v1", "{}", True), ("v1beta1", "{}", False), ("v1beta1", "{matchLabels: {a: b}}", True)],
)
def test_an_empty_selector_selects_nothing_in_an_old_budget(version, selector, selects):
    head = f"apiVersion: policy/{version}\nkind: PodDisruptionBudget"
    assert one(f"{head}\nspec: {{selector: {selector}}}")[0].spec.HasField("selector") == selects


@pytest.mark.parametrize(
    ("version", "kind", "selector", "expected"),
    [
        ("v1", "ReplicationController", "null", {"app": "web"}),
        ("v1", "ReplicationController", "{}", {"app": "web"}),
        ("v1", "ReplicationController", "{a: b}", {"a": "b"}),
        ("extensions/v1beta1", "ReplicaSet", "null", {"matchLabels": {"app": "web"}}),
        ("apps/v1beta1", "StatefulSet", "null", {"matchLabels": {"app": "web"}}),
        ("apps/v1beta2", "StatefulSet", "{matchLabels: {a: b}}", {"matchLabels": {"a": "b"}}),
        ("apps/v1", "ReplicaSet", "null", None),
    ],
)
def test_a_dumped_controller_only_lends_its_selector(version, kind, selector, expected):
    spec = f"{{replicas: 3, selector: {selector}, {TEMPLATE}}}"
    manifest, warnings = yaml.safe_load(f"apiVersion: {version}\nkind: {kind}\nspec: {spec}"), []
    (controller,) = snapshot_from_dicts([manifest], warnings.append)
    assert to_dict(controller)["spec"].get("selector") == expected
    assert [text.startswith(f"no pods are created for a {kind}") for text in warnings] == [True]


def test_a_volume_with_no_bearing_on_placement_keeps_its_name():
    pod, warnings = one("kind: Pod\nspec: {volumes: [{name: a, downwardAPI: {}}]}")
    assert to_dict(pod)["spec"] == {"volumes": [{"name": "a"}]}
    assert warnings == [
        "f: ignored Pod field spec.volumes[].downwardAPI: Podyard does not act on it"
    ]


@pytest.mark.parametrize("status", ["true", "True", True])
def test_a_condition_holds_with_or_without_quotes(status):
    node = from_dict({"kind": "Node", "status": {"conditions": [{"status": status}]}})
    assert node.status.conditions[0].status == "True"
