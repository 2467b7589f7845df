"""Loaded documents as messages: lists are opened, and each object's kind is told."""

from typing import Any

from podyard.manifests._convert import converter
from podyard.manifests._document import TOO_DEEP
from podyard.manifests._errors import FieldError, closest, quoted
from podyard.manifests._kinds import CORE_KINDS, KINDS, OLD_VERSIONS, WORKLOAD_KINDS, Manifest
from podyard.manifests._losses import Losses
from podyard.manifests._meanings import complete
from podyard.manifests._shapes import UnknownField

_BY_NAME = {kind.__name__: kind for kind in KINDS}
_LISTS = ("List", *(f"{name}List" for name in _BY_NAME))
_LIST_FIELDS = ("apiVersion", "items", "kind", "metadata")
_MAX_LIST_DEPTH = 10


def collect(
    value: Any, implied: str | None, depth: int, messages: list[Manifest], losses: Losses
) -> None:
    """Add a document's objects. `implied` is the kind of a typed list's items, which name none."""
    if depth > _MAX_LIST_DEPTH:
        raise FieldError(TOO_DEEP)
    if value is None:
        return
    if isinstance(value, list):
        for index, item in enumerate(value):
            try:
                collect(item, implied, depth + 1, messages, losses)
            except FieldError as error:
                raise error.under(index) from None
        return
    name = _kind_name(value, implied)
    if name.endswith("List") and ("items" in value or name in _LISTS):
        for key in value:
            if key not in _LIST_FIELDS:
                raise FieldError(
                    f"unknown field; did you mean {closest(str(key), _LIST_FIELDS, 0)}?", str(key)
                )
        try:
            collect(value.get("items"), name[:-4] or None, depth + 1, messages, losses)
        except FieldError as error:
            raise error.under("items") from None
    elif kind := _message_type(name, value):
        messages.append(_build(kind, value, losses))
    else:
        losses.add(_skipping(name, value))


def convert_one(manifest: dict[str, Any], losses: Losses) -> Manifest:
    name = _kind_name(manifest, None)
    kind = _message_type(name, manifest)
    if kind is None:
        raise FieldError(f"expected one of {', '.join(_BY_NAME)}, found {quoted(name)}", "kind")
    return _build(kind, manifest, losses)


def _skipping(name: str, manifest: dict[str, Any]) -> str:
    if name in _BY_NAME:
        return f"skipped kind {quoted(name)} of {quoted(manifest['apiVersion'])}: a custom resource"
    if name in WORKLOAD_KINDS:
        return f"skipped kind {quoted(name)}: no pods are created for it; write them as kind Pod"
    return f"skipped kind {quoted(name)}: Podyard does not act on it"


def _kind_name(manifest: object, implied: str | None) -> str:
    if not isinstance(manifest, dict):
        raise FieldError(f"expected an object with apiVersion and kind, found {quoted(manifest)}")
    name = manifest.get("kind") or implied
    if name is None:
        if key := closest("kind", map(str, manifest.keys() - {"kind"}), cutoff=0.7):
            raise FieldError("unknown field; did you mean kind?", key)
        raise FieldError("the object has no kind; add one, such as 'kind: Pod'")
    if not isinstance(name, str) or not name.isascii():
        raise FieldError(f"expected a name such as Pod, found {quoted(name)}", "kind")
    return name


def _message_type(name: str, manifest: dict[str, Any]) -> type[Manifest] | None:
    """None for a real kind that Podyard lacks."""
    version = manifest.get("apiVersion") or ""
    if not isinstance(version, str):
        raise FieldError(f"expected text such as v1, found {quoted(version)}", "apiVersion")
    kind = _BY_NAME.get(name)
    if kind and version in ("", *_versions(kind)):
        return kind
    group = version.rpartition("/")[0]
    # A custom resource, whose group is someone's domain, may have any name, even Node.
    is_custom = "." in group and not group.endswith(".k8s.io")
    if is_custom and not (kind and closest(version, [KINDS[kind]], cutoff=0.85)):
        return None
    if kind:
        raise FieldError(f"a {name} needs {KINDS[kind]}, not {quoted(version)}", "apiVersion")
    if name in CORE_KINDS or name in WORKLOAD_KINDS:
        return None
    if group:
        # A group has kinds that are not listed here, so only a near miss counts.
        ours = (kind.__name__ for kind in KINDS if version in _versions(kind))
        match = closest(name, ours, cutoff=0.8)
    else:
        match = closest(name, [*CORE_KINDS, *WORKLOAD_KINDS, *_BY_NAME, *_LISTS])
    if match in _BY_NAME or match in _LISTS:
        raise FieldError(f"unknown kind {quoted(name)}; did you mean {match}?", "kind")
    return None


def _versions(kind: type[Manifest]) -> tuple[str, ...]:
    return (KINDS[kind], *OLD_VERSIONS.get(kind, ()))


def _build(kind: type[Manifest], manifest: dict[str, Any], losses: Losses) -> Manifest:
    body = dict(manifest)
    body.pop("apiVersion", None)
    body.pop("kind", None)
    name = kind.__name__
    try:
        message = kind(**converter(kind.DESCRIPTOR, name, f"{name} field ")(body, losses))
    except UnknownField as error:
        error.advise(name)
        raise
    complete(message, manifest, losses)
    return message
