"""Holds each template, shape and family once, for as long as a pod uses it."""

from collections.abc import Hashable, Sequence
from weakref import WeakValueDictionary

from podyard.v1 import pod_pb2
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.pod import Attempt
from podyard_service.engine.model.resources import Demand
from podyard_service.engine.model.shape import NO_DEVICE, Family, Marks, Shape, Standing
from podyard_service.engine.model.template import Template

_PLAIN = Standing()[2:]


class Entry:
    """A template under the id that it is stored by."""

    __slots__ = ("data", "frame", "id", "shape", "users")

    def __init__(self, id: int, template: Template, shape: Shape) -> None:
        self.id = id
        self.data = template.data
        self.frame = template.frame
        if self.frame.family is not shape.family:
            self.frame = self.frame._replace(family=shape.family)
        self.shape = shape  # before its class and its queue have their say
        self.users = 0


class Catalog:
    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._entries: dict[bytes, Entry] = {}
        self._families: WeakValueDictionary[Hashable, Family] = WeakValueDictionary()
        self._shapes: WeakValueDictionary[Hashable, Shape] = WeakValueDictionary()
        self._last_id = 0

    def shape(self, family: Family, demand: Demand, standing: Standing) -> Shape:
        family = self._families.setdefault(family.key, family)
        assumed = *demand.assumed.values(), *demand.assumed_main.values(), demand.best_effort_main
        key = family, standing, frozenset(demand.requests.items()), assumed
        shape = self._shapes.get(key)
        if shape is None:
            plain = None
            if standing[2:] != _PLAIN:
                plain = self.shape(family, demand, Standing(*standing[:2]))
            shape = self._shapes[key] = Shape(family, demand, standing, plain)
        return shape

    def ranked(self, shape: Shape, standing: Standing) -> Shape:
        if standing == shape.standing:
            return shape
        return self.shape(shape.family, shape.demand, standing)

    def marked(self, shape: Shape, attempts: Sequence[Attempt]) -> Shape:
        """The shape of a pod that has this past."""
        family = shape.family
        leaving = bool(attempts and attempts[-1].eviction and attempts[-1].ended_at is None)
        expelled = any(each.cause == pod_pb2.CAUSE_TAINTED for each in attempts)
        shares = family.gpu_share and attempts and attempts[-1].ended_at is None
        device = attempts[-1].devices[0] if shares and attempts[-1].devices else NO_DEVICE
        marks = Marks(family.marks.best_effort, leaving, expelled, device)
        if marks == family.marks:
            return shape
        family = self._families.get((family.data, marks)) or Family(family.message(), marks)
        return self.shape(family, shape.demand, shape.standing)

    def restore(self, id: int, template: Template) -> Entry:
        frame = template.frame
        shape = self.shape(
            frame.family,
            template.demand,
            frame.standing(frame.priority or 0, True, frame.time_limit),
        )
        entry = self._entries[template.data] = Entry(id, template, shape)
        self._last_id = max(self._last_id, id)
        return entry

    def find(self, data: bytes) -> Template | None:
        """A template that some pod uses, as it was admitted."""
        entry = self._entries.get(data)
        return Template(entry.data, entry.frame, entry.shape.demand) if entry else None

    def acquire(self, template: Template) -> Entry:
        entry = self._entries.get(template.data)
        if entry is None:
            entry = self.restore(self._last_id + 1, template)
            self._changes.new_templates[entry.id] = entry.data
        entry.users += 1
        return entry

    def release(self, entry: Entry) -> None:
        entry.users -= 1
        if not entry.users:
            self._entries.pop(entry.data, None)
            if self._changes.new_templates.pop(entry.id, None) is None:
                self._changes.dropped_templates.append(entry.id)
