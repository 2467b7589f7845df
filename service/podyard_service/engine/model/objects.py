"""Everything other than nodes and pods that scheduling reads, as the messages that were applied."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, Protocol, TypeVar

from google.protobuf.message import Message

from podyard._internal.kinds import OBJECT_KINDS, ApiObject
from podyard_service.engine.cache import Cache

WAIT_FOR_CONSUMER = "WaitForFirstConsumer"  # a StorageClass's volume_binding_mode


class Index(Protocol):
    """Something derived from objects that follows their changes one by one."""

    def note(self, old: ApiObject | None, new: ApiObject | None) -> None:
        """Follow an object that has just been created, replaced or removed."""


_D = TypeVar("_D", bound=ApiObject)
_M = TypeVar("_M", bound=Message)
_I = TypeVar("_I", bound=Index)


class Key(NamedTuple):
    """What identifies an object. The namespace is empty for a kind that has none."""

    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, message: ApiObject) -> "Key":
        return cls(type(message).__name__, message.metadata.namespace, message.metadata.name)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}{'/' if self.namespace else ''}{self.name}"


def copied(message: _M) -> _M:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


class Objects:
    """The applied objects, by kind, namespace and name.

    Invariants:
    - A message in here is never changed, other than its revision: a change puts in a new one.
    - Each change goes through `set`, which clears the kind's `derived` cache, tells every index,
      and then calls `on_change`.
    """

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._kinds: dict[str, dict[str, dict[str, Any]]] = {kind: {} for kind in OBJECT_KINDS}
        self._derived = {kind: Cache[Hashable, Any]() for kind in OBJECT_KINDS}
        self._indexes: dict[Hashable, Any] = {}

    def get(self, kind: type[_D], name: str, namespace: str = "") -> _D | None:
        found: _D | None = self._kinds[kind.__name__].get(namespace, {}).get(name)
        return found

    def all(self, kind: type[_D], namespace: str | None = None) -> Iterable[_D]:
        """The objects of a kind, in one namespace or in all, in no fixed order."""
        return self.named(kind.__name__, namespace)

    def named(self, kind: str, namespace: str | None = None) -> Iterable[Any]:
        """The same as `all`, for a kind that is given by its name."""
        spaces = self._kinds[kind]
        if namespace is not None:
            return spaces.get(namespace, {}).values()
        return (message for space in spaces.values() for message in space.values())

    def at(self, key: Key) -> ApiObject | None:
        return self._kinds[key.kind].get(key.namespace, {}).get(key.name)

    def derived(self, kind: type[ApiObject]) -> Cache[Hashable, Any]:
        """A cache that is cleared whenever an object of that kind changes."""
        return self._derived[kind.__name__]

    def index(self, key: Hashable, build: Callable[[], _I]) -> _I:
        """The index under `key`. It is built once, and then told of every change.

        Use it for what costs too much to derive anew.
        """
        if key not in self._indexes:
            self._indexes[key] = build()
        index: _I = self._indexes[key]
        return index

    def set(self, key: Key, message: ApiObject | None) -> None:
        """Create or replace an object. None removes it."""
        space = self._kinds[key.kind].setdefault(key.namespace, {})
        old = space.get(key.name)
        if message is None:
            space.pop(key.name, None)
            if not space:
                del self._kinds[key.kind][key.namespace]
        else:
            space[key.name] = message
        self._derived[key.kind].clear()
        for index in self._indexes.values():
            index.note(old, message)
        self._on_change()
