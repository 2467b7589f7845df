"""Explanations from a cluster's manifests, with no server."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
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
from podyard_service.engine.errors import Invalid
from podyard_service.engine.framework.gpu_devices import devices_for
from podyard_service.engine.framework.profile import Profile
from podyard_service.engine.model.objects import Key, copied
from podyard_service.engine.model.pod import Attempt, Eviction, Pod
from podyard_service.engine.model.priorities import resolve_priority
from podyard_service.engine.queries.dry_run import placeholder_pod
from podyard_service.engine.queries.explain import Explainer, set_aside
from podyard_service.engine.volumes.claims import settle_unstated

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
        self, messages: Iterable[Manifest], profiles: Mapping[str, Profile], warn: _Warn
    ) -> None:
        self.waiting: list[pod_pb2.Pod] = []
        self._engine = engine = Engine(profiles, Random(0))
        self._parsed_specs: ParsedSpecs = {}
        self._holders: dict[tuple[str, str], Pod] = {}  # the placed and the nominated
        self._strangers: list[Pod] = []  # Kubernetes' nominees that name a built-in profile
        engine.budgets.use_stated_status = True
        pods: dict[tuple[str, str], pod_pb2.Pod] = {}
        for message in messages:
            with _blamed(message):
                if isinstance(message, pod_pb2.Pod):
                    name = _name(message) if message.metadata.name else ("", str(len(pods)))
                    if name in pods:
                        warn(f"pod {'/'.join(name)} is given twice; the later one counts")
                    pods[name] = message
                elif isinstance(message, node_pb2.Node):
                    admit_node(node := copied(message))
                    engine.nodes.register([node], 0)
                elif not isinstance(message, job_pb2.Job):  # its tasks are among the pods
                    check_object(other := copied(message), stated_status=True)
                    engine.cluster.objects.set(Key.of(other), other)
        settle_unstated(engine.cluster.objects)
        engine.objects.rebuild_queue_tree()
        for message in pods.values():
            if message.status.phase not in ("Succeeded", "Failed"):
                with _blamed(message):
                    self._add(message, warn)

    def explain(self, message: pod_pb2.Pod) -> Explanation:
        """A pod that the dump has placed is explained as if it had to be placed again."""
        engine, holder = self._engine, self._holders.get(_name(message))
        placed = bool(holder and holder.node and holder.node.name == _node_name(message))
        with _blamed(message):
            pod = self._placeholder(message, unpin=placed)
            engine.check_profile(pod.shape.family)
        with ExitStack() as stack:
            stack.enter_context(set_aside(engine, holder or pod))
            # The kube-scheduler that a file describes knows only the nominees of that file.
            if not engine.profiles[pod.shape.family.profile].built_in:
                for stranger in self._strangers:
                    stack.enter_context(set_aside(engine, stranger))
            return Explainer(engine, pod).explanation()

    def _add(self, message: pod_pb2.Pod, warn: _Warn) -> None:
        engine, status = self._engine, message.status
        cluster, name = engine.cluster, _node_name(message)
        if not name:
            self.waiting.append(message)
            if node := cluster.nodes.get(status.nominated_node_name):
                pod = self._placeholder(message, unpin=False)
                if profile := engine.profiles.get(pod.shape.family.profile):
                    cluster.nominate(pod, node)
                    self._holders[_name(message)] = pod
                    if profile.built_in and not status.arrival:
                        self._strangers.append(pod)
        elif node := cluster.nodes.get(name):
            pod = self._holders[_name(message)] = self._placeholder(message, unpin=True)
            pod.arrival = len(self._holders)
            attempt = Attempt(1, name, bound_at=2e9)
            if status.HasField("start_time"):
                attempt.started_at = status.start_time.ToMicroseconds() / 1e6
            if message.metadata.HasField("deletion_timestamp"):
                attempt.eviction = Eviction(pod_pb2.CAUSE_DELETED, "", 0)
            if status.attempts:
                attempt.devices = tuple(status.attempts[-1].devices)
            elif pod.shape.uses_gpus:
                attempt.devices = devices_for(pod.shape, node)
            pod.attempts = (attempt,)
            pod.shape = engine.pods.catalog.with_flags(pod.shape, pod.attempts)
            cluster.add_pod(pod, node)
        else:
            warn("pods on nodes that are not among the objects are left out")

    def _placeholder(self, message: pod_pb2.Pod, unpin: bool) -> Pod:
        """A priority that the dump states stands, whatever has become of its class."""
        copy = copied(message)
        copy.metadata.name = ""
        if unpin:
            copy.spec.ClearField("node_name")
        template = template_of(copy, "", self._parsed_specs)
        parsed, status = template.parsed, message.status
        if status.arrival:  # Podyard's own dump
            scheduling_class = parsed.scheduling_class(
                status.priority, status.preemption_policy != "Never", status.time_limit_seconds
            )
        else:
            try:
                scheduling_class = resolve_priority(parsed, self._engine.cluster.objects)
            except Invalid:
                if parsed.priority is None:
                    raise
                scheduling_class = parsed.scheduling_class(
                    parsed.priority, parsed.preemption_policy != "Never", 0
                )
        return placeholder_pod(self._engine, template, scheduling_class, message.metadata.name)


def _name(pod: pod_pb2.Pod) -> tuple[str, str]:
    return pod.metadata.namespace or "default", pod.metadata.name


def _node_name(pod: pod_pb2.Pod) -> str:
    """In Podyard's own dumps a pod may name a node and still wait for it."""
    return "" if pod.status.queue else pod.status.node_name or pod.spec.node_name


@contextmanager
def _blamed(message: Manifest) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise ManifestError(f"{type(message).__name__} {message.metadata.name}: {error}") from None
