"""Holds each template, shape and family once, for as long as a pod uses it."""

from collections.abc import Hashable, Sequence
from weakref import WeakValueDictionary

from podyard.v1 import pod_pb2
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.pod import Attempt
from podyard_service.engine.model.resources import PodResources
from podyard_service.engine.model.shape import (
    NO_DEVICE,
    Family,
    RuntimeFlags,
    SchedulingClass,
    Shape,
)
from podyard_service.engine.model.template import Template

_PLAIN = SchedulingClass()[2:]


class StoredTemplate:
    """A template under the id that it is stored by."""

    __slots__ = ("data", "id", "parsed", "shape", "users")

    def __init__(self, id: int, template: Template, shape: Shape) -> None:
        self.id = id
        self.data = template.data
        self.parsed = template.parsed
        if self.parsed.family is not shape.family:
            self.parsed = self.parsed._replace(family=shape.family)
        self.shape = shape  # before its class and its queue have their say
        self.users = 0


class Catalog:
    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._entries: dict[bytes, StoredTemplate] = {}
        self._families: WeakValueDictionary[Hashable, Family] = WeakValueDictionary()
        self._shapes: WeakValueDictionary[Hashable, Shape] = WeakValueDictionary()
        self._last_id = 0

    def shape(
        self, family: Family, resources: PodResources, scheduling_class: SchedulingClass
    ) -> Shape:
        family = self._families.setdefault(family.key, family)
        assumed = (
            *resources.assumed.values(),
            *resources.assumed_main.values(),
            resources.best_effort_main,
        )
        key = family, scheduling_class, frozenset(resources.requests.items()), assumed
        shape = self._shapes.get(key)
        if shape is None:
            plain = None
            if scheduling_class[2:] != _PLAIN:
                plain = self.shape(family, resources, SchedulingClass(*scheduling_class[:2]))
            shape = self._shapes[key] = Shape(family, resources, scheduling_class, plain)
        return shape

    def with_class(self, shape: Shape, scheduling_class: SchedulingClass) -> Shape:
        if scheduling_class == shape.scheduling_class:
            return shape
        return self.shape(shape.family, shape.resources, scheduling_class)

    def with_flags(self, shape: Shape, attempts: Sequence[Attempt]) -> Shape:
        """The shape of a pod that has this past."""
        family = shape.family
        terminating = bool(attempts and attempts[-1].eviction and attempts[-1].ended_at is None)
        taint_evicted = any(each.cause == pod_pb2.CAUSE_TAINTED for each in attempts)
        has_share = family.gpu_share and attempts and attempts[-1].ended_at is None
        device = attempts[-1].devices[0] if has_share and attempts[-1].devices else NO_DEVICE
        flags = RuntimeFlags(family.flags.best_effort, terminating, taint_evicted, device)
        if flags == family.flags:
            return shape
        family = self._families.get((family.data, flags)) or Family(family.message(), flags)
        return self.shape(family, shape.resources, shape.scheduling_class)

    def restore(self, id: int, template: Template) -> StoredTemplate:
        parsed = template.parsed
        shape = self.shape(
            parsed.family,
            template.resources,
            parsed.scheduling_class(parsed.priority or 0, True, parsed.time_limit),
        )
        entry = self._entries[template.data] = StoredTemplate(id, template, shape)
        self._last_id = max(self._last_id, id)
        return entry

    def find(self, data: bytes) -> Template | None:
        """A template that some pod uses, as it was admitted."""
        entry = self._entries.get(data)
        return Template(entry.data, entry.parsed, entry.shape.resources) if entry else None

    def acquire(self, template: Template) -> StoredTemplate:
        entry = self._entries.get(template.data)
        if entry is None:
            entry = self.restore(self._last_id + 1, template)
            self._changes.new_templates[entry.id] = entry.data
        entry.users += 1
        return entry

    def release(self, entry: StoredTemplate) -> None:
        entry.users -= 1
        if not entry.users:
            self._entries.pop(entry.data, None)
            if self._changes.new_templates.pop(entry.id, None) is None:
                self._changes.dropped_templates.append(entry.id)
