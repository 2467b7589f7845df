"""Checks submitted pods and reduces them to names and templates."""

import asyncio
from collections.abc import Sequence

from podyard.v1 import pod_pb2
from podyard_service.api import checks
from podyard_service.engine.identity import SUFFIX_LENGTH
from podyard_service.engine.pods import Submission
from podyard_service.engine.refusals import Invalid
from podyard_service.engine.requests import MAX_AMOUNT
from podyard_service.engine.shape import Template

MAX_PRIORITY = 1_000_000_000

_REMEMBERED_BYTES = 2**20
_NEW_TEMPLATES_A_TURN = 200


class PodAdmission:
    """Checking a pod takes ten times as long as binding it, and most differ only in name.

    So a pod without its name is looked up by its bytes among the templates admitted lately.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[str, bytes], Template] = {}
        self._known_bytes = 0

    async def admit(self, pods: Sequence[pod_pb2.Pod], owner: str) -> list[Submission]:
        """Consumes the messages: no part of them is kept, since a part pins the whole request."""
        checks.batch("pods", pods)
        submissions = []
        named: set[tuple[str, str]] = set()
        new = 0
        for index, pod in enumerate(pods):
            try:
                metadata = pod.metadata
                name, metadata.name = metadata.name, ""
                key = owner, pod.SerializeToString(deterministic=True)
                template = self._known.get(key)
                if template is None:
                    template = self._remember(key, template_of(pod, owner))
                    new += 1
                if not name and metadata.generate_name:
                    submissions.append(Submission(template, metadata.generate_name, generate=True))
                else:
                    checks.name("metadata.name", name)
                    if (template.shape.namespace, name) in named:
                        raise Invalid("metadata.name", f"{name!r} is in the batch twice")
                    named.add((template.shape.namespace, name))
                    submissions.append(Submission(template, name))
            except Invalid as error:
                raise error.within(f"pods[{index}]") from None
            if new == _NEW_TEMPLATES_A_TURN:
                new = 0
                await asyncio.sleep(0)
        return submissions

    def _remember(self, key: tuple[str, bytes], template: Template) -> Template:
        self._known_bytes += len(key[1]) + 1024
        if self._known_bytes > _REMEMBERED_BYTES:
            self._known, self._known_bytes = {}, 0
        self._known[key] = template
        return template


def template_of(pod: pod_pb2.Pod, owner: str) -> Template:
    """Check a pod whose name was taken off. Changes the message."""
    metadata = pod.metadata
    pod.ClearField("status")
    checks.clear_server_fields(metadata)
    checks.whole_object(pod)
    metadata.owner = owner
    metadata.namespace = checks.namespace("metadata.namespace", metadata.namespace)
    if metadata.generate_name:
        checks.name("metadata.generate_name", metadata.generate_name + "x" * SUFFIX_LENGTH)
    checks.labels("metadata.labels", metadata.labels)
    checks.annotations("metadata.annotations", metadata.annotations)
    _check_spec(pod.spec)
    template = Template.parse(pod.SerializeToString(deterministic=True))
    for resource, amount in template.shape.requests.items():
        if amount > MAX_AMOUNT:
            raise Invalid("spec", f"requests more than 2^53 units of {resource} in all")
    return template


def _check_spec(spec: pod_pb2.PodSpec) -> None:
    if spec.node_name:
        checks.name("spec.node_name", spec.node_name)
    checks.labels("spec.node_selector", spec.node_selector)
    checks.quantities("spec.overhead", spec.overhead)
    checks.between("spec.priority", spec.priority, -(2**31), MAX_PRIORITY)
    checks.one_of("spec.restart_policy", spec.restart_policy, ("", "Never", "OnFailure", "Always"))
    checks.one_of("spec.requeue", spec.requeue, ("", "Always", "Never"))
    checks.no_nul("spec.output_path", spec.output_path)
    grace = spec.termination_grace_period_seconds
    checks.between("spec.termination_grace_period_seconds", grace, 0, checks.MAX_GRACE_SECONDS)

    names: set[str] = set()
    alone = len(spec.containers) + len(spec.init_containers) == 1
    for field, containers, policies in (
        ("containers", spec.containers, ("",)),
        ("init_containers", spec.init_containers, ("", "Always")),
    ):
        for index, container in enumerate(containers):
            try:
                if container.name or not alone:
                    checks.short_name("name", container.name)
                if container.name in names:
                    raise Invalid("name", f"{container.name!r} is used twice")
                if container.restart_policy not in policies:
                    raise Invalid("restart_policy", "only an init container takes one: Always")
                names.add(container.name)
                _check_container(container)
            except Invalid as error:
                raise error.within(f"spec.{field}[{index}]") from None


def _check_container(container: pod_pb2.Container) -> None:
    checks.no_nul("image", container.image)
    checks.no_nul("working_dir", container.working_dir)
    checks.no_nul("command", "".join(container.command))
    checks.no_nul("args", "".join(container.args))
    for index, variable in enumerate(container.env):
        if not variable.name or "=" in variable.name:
            raise Invalid(f"env[{index}].name", "must not be empty or hold '='")
        checks.no_nul(f"env[{index}]", variable.name + variable.value)
    resources = container.resources
    requests = checks.quantities("resources.requests", resources.requests)
    for resource, limit in checks.quantities("resources.limits", resources.limits).items():
        if requests.get(resource, 0) > limit:
            raise Invalid(f"resources.requests[{resource}]", "is more than the limit")
