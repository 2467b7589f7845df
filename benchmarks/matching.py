"""Kubernetes' rules for selectors and taints. No code is shared with a scheduler under test."""

from collections.abc import Mapping

from benchmarks.manifests import REQUIRED, Manifest

Labels = Mapping[str, str]


def selects(selector: Manifest, labels: Labels) -> bool:
    """For a label selector, or a node selector's term."""
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        _holds(expression, labels) for expression in selector.get("matchExpressions", ())
    )


def meets_node_selector(spec: Manifest, node: Manifest) -> bool:
    return selects({"matchLabels": spec.get("nodeSelector", {})}, node["metadata"]["labels"])


def meets_node_affinity(spec: Manifest, node: Manifest) -> bool:
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED)
    labels = node["metadata"]["labels"]
    return not required or any(selects(term, labels) for term in required["nodeSelectorTerms"])


def tolerates(spec: Manifest, node: Manifest) -> bool:
    return all(
        taint["effect"] == "PreferNoSchedule"
        or any(_covers(toleration, taint) for toleration in spec.get("tolerations", ()))
        for taint in node.get("spec", {}).get("taints", ())
    )


def _covers(toleration: Manifest, taint: Manifest) -> bool:
    return all(toleration.get(part, taint[part]) == taint[part] for part in ("key", "effect")) and (
        toleration.get("operator") == "Exists" or toleration.get("value") == taint.get("value")
    )


def _holds(expression: Manifest, labels: Labels) -> bool:
    value, values = labels.get(expression["key"]), expression.get("values", ())
    match expression["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt":
            return value is not None and int(value) > int(values[0])
        case "Lt":
            return value is not None and int(value) < int(values[0])
        case other:
            raise ValueError(f"no such operator: {other}")
