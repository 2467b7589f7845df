"""Explanations from a cluster's manifests, with no server."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random
from typing import Any

from podyard._internal.kinds import Manifest
from podyard._internal.manifests import snapshot_from_dicts
from podyard.manifests import ManifestError, from_dict
from podyard.v1 import job_pb2, node_pb2, pod_pb2
from podyard.v1.explanation_pb2 import Explanation
from podyard_service.admission.nodes import admit_node
from podyard_service.admission.objects import check_object
from podyard_service.admission.pods import ParsedSpecs, template_of
from podyard_service.config import load_profiles
from podyard_service.engine.core import Engine
from podyard_service.engine.errors import Invalid, PluginError
from podyard_service.engine.framework.profile import Profile
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.objects import copied
from podyard_service.engine.model.pod import Pod

_Warn = Callable[[str], None]


@dataclass(frozen=True)
class OfflineExplanation:
    """What the pod's first try would find. Nodes and pods are sorted by name."""

    feasible: list[str]
    best: list[str]  # the nodes that share the top total; one is picked at random
    scores: dict[str, dict[str, int]]  # weighted, by node and plugin; empty unless two nodes fit
    message: str | None  # why no node fits
    nominated: str | None  # the node on which preemption would make room
    victims: list[str]  # as "namespace/name"
    details: Explanation  # every node's verdict, as ExplainPod gives it


def explain_offline(
    objects: Iterable[dict[str, Any]],
    pod: dict[str, Any],
    config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
) -> OfflineExplanation:
    """How each node of a cluster fares for a pod. All are Kubernetes manifests.

    `config` is a KubeSchedulerConfiguration or a Policy, or the path of one. Bad input raises
    ValueError. Whatever is ignored is named in a Python warning.
    """

    def warn(text: str) -> None:
        warnings.warn(text, stacklevel=2)

    snapshot = Snapshot(snapshot_from_dicts(objects, warn), load_profiles(config, warn), warn)
    subject = from_dict(pod, warn=warn)
    if not isinstance(subject, pod_pb2.Pod):
        raise ManifestError(f"pod: expected a Pod, found a {type(subject).__name__}")
    details = snapshot.explain(subject)
    fitting = details.nodes[: details.feasible_nodes]
    return OfflineExplanation(
        feasible=sorted(each.name for each in fitting),
        best=sorted(each.name for each in fitting[: details.best_nodes]),
        scores={each.name: dict(each.scores) for each in fitting if len(fitting) > 1},
        message=details.message or None,
        nominated=details.nominated_node_name or None,
        victims=list(details.victims),
        details=details,
    )


class Snapshot:
    """An engine that holds a dump. A pod with `spec.nodeName` is placed. Raises ManifestError."""

    def __init__(
        self,
        messages: Iterable[Manifest],
        profiles: Mapping[str, Profile],
        warn: _Warn,
        stated_budgets: bool = True,
    ) -> None:
        """Load the dump. With `stated_budgets`, each disruption budget keeps its stated status."""
        self.waiting: list[pod_pb2.Pod] = []
        self._profiles = profiles
        self._engine = Engine(profiles, Random(0))
        self._dump = self._engine.import_dump()
        self._parsed_specs: ParsedSpecs = {}
        self._holders: dict[tuple[str, str], Pod] = {}  # the placed and the nominated pods
        self._foreign_nominees: list[Pod] = []  # Kubernetes' nominees that name a built-in profile
        if stated_budgets:
            self._dump.use_stated_budgets()
        pods: dict[tuple[str, str], pod_pb2.Pod] = {}
        objects = []
        for message in messages:
            with _errors_from(message):
                if isinstance(message, pod_pb2.Pod):
                    name = _name(message) if message.metadata.name else ("", str(len(pods)))
                    if name in pods:
                        warn(f"pod {'/'.join(name)} is given twice; the later one counts")
                    pods[name] = message
                elif isinstance(message, node_pb2.Node):
                    node = copied(message)
                    admit_node(node)
                    self._engine.register_nodes([node], 0)
                elif not isinstance(message, job_pb2.Job):  # its tasks are among the pods
                    other = copied(message)
                    check_object(other, stated_status=True)
                    objects.append(other)
        self._dump.add_objects(objects)
        for message in pods.values():
            if message.status.phase not in ("Succeeded", "Failed"):
                with _errors_from(message):
                    self._add(message, warn)

    def explain(self, message: pod_pb2.Pod) -> Explanation:
        """Explain a pod. One that the dump has placed counts as having to be placed again."""
        holder = self._holders.get(_name(message))
        placed = bool(holder and holder.node and holder.node.name == _node_name(message))
        with _errors_from(message):
            pod = self._placeholder(message, unpin=placed)
            profile = self._engine.queries.profile_of(pod)
        without = [holder or pod]
        if not profile.built_in:
            # The kube-scheduler that a file describes knows only the nominees of that file.
            without += self._foreign_nominees
        try:
            return self._engine.queries.explain(pod, 0, without=without)
        except PluginError as error:
            raise error.__cause__ or error from None  # its author wants the plugin's own exception

    def _add(self, message: pod_pb2.Pod, warn: _Warn) -> None:
        nodes = self._engine.queries.nodes()
        name = _node_name(message)
        if not name:
            self.waiting.append(message)
            if node := nodes.get(message.status.nominated_node_name):
                self._nominate(message, node)
        elif node := nodes.get(name):
            pod = self._holders[_name(message)] = self._placeholder(message, unpin=True)
            self._dump.place(pod, node, message)
        else:
            warn("pods on nodes that are not among the objects are left out")

    def _nominate(self, message: pod_pb2.Pod, node: Node) -> None:
        pod = self._placeholder(message, unpin=False)
        if profile := self._profiles.get(pod.shape.family.profile):
            self._dump.nominate(pod, node)
            self._holders[_name(message)] = pod
            if profile.built_in and not message.status.arrival:
                self._foreign_nominees.append(pod)

    def _placeholder(self, message: pod_pb2.Pod, unpin: bool) -> Pod:
        """A pod for the engine. With `unpin`, it is not confined to its `spec.nodeName`."""
        copy = copied(message)
        copy.metadata.name = ""
        if unpin:
            copy.spec.ClearField("node_name")
        return self._dump.placeholder(template_of(copy, "", self._parsed_specs), message)


def _name(pod: pod_pb2.Pod) -> tuple[str, str]:
    return pod.metadata.namespace or "default", pod.metadata.name


def _node_name(pod: pod_pb2.Pod) -> str:
    """The node that a pod is placed on, or "".

    In Podyard's own dumps a pod may name a node and still wait for it.
    """
    return "" if pod.status.queue else pod.status.node_name or pod.spec.node_name


@contextmanager
def _errors_from(message: Manifest) -> Iterator[None]:
    """Turn Invalid into a ManifestError that names the manifest."""
    try:
        yield
    except Invalid as error:
        raise ManifestError(f"{type(message).__name__} {message.metadata.name}: {error}") from None
