"""Taints and tolerations from kubectl's text form. The server checks keys and values."""

import re
from collections.abc import Iterable

from podyard.v1.constraints_pb2 import Toleration
from podyard.v1.node_pb2 import Taint

_FORM = re.compile(
    r"(?P<key>[^\s=:]+)(?:=(?P<value>[^\s=:]*))?"
    r"(?::(?P<effect>NoSchedule|PreferNoSchedule|NoExecute)(?::(?P<seconds>[0-9]{1,15}))?)?"
)
_EFFECTS = "the effect is NoSchedule, PreferNoSchedule or NoExecute"


def taint_list(taints: Iterable[Taint | str], *, removal: bool = False) -> list[Taint]:
    """Taints or their texts as messages.

    With `removal` they are taints to remove: those need no effect, and their values do not count.
    """
    given = [taints] if isinstance(taints, str) else taints
    return [_taint(each, removal) if isinstance(each, str) else each for each in given]


def taint_changes(changes: Iterable[Taint | str]) -> tuple[list[Taint], list[Taint]]:
    """The taints to set, and those to remove, whose text ends in "-"."""
    added: list[Taint | str] = []
    removed: list[str] = []
    for change in changes:
        if isinstance(change, str) and change.endswith("-"):
            removed.append(change[:-1])
        else:
            added.append(change)
    return taint_list(added), taint_list(removed, removal=True)


def toleration_list(tolerations: Iterable[Toleration | str]) -> list[Toleration]:
    """Tolerations or their texts as messages."""
    given = [tolerations] if isinstance(tolerations, str) else tolerations
    return [_toleration(each) if isinstance(each, str) else each for each in given]


def taint_text(taint: Taint) -> str:
    return taint.key + _after("=", taint.value) + _after(":", taint.effect)


def toleration_text(toleration: Toleration) -> str:
    value = "" if toleration.operator == "Exists" else f"={toleration.value}"
    seconds = toleration.toleration_seconds
    limit = f":{seconds}" if toleration.HasField("toleration_seconds") else ""
    return (toleration.key or "*") + value + _after(":", toleration.effect) + limit


def _after(sign: str, text: str) -> str:
    """The text with the sign before it, or nothing if the text is empty."""
    return text and sign + text


def _taint(text: str, removal: bool) -> Taint:
    match = _FORM.fullmatch(text)
    if not match or match["seconds"] or not (match["effect"] or removal):
        raise _invalid(
            f"cannot read the taint {text[:80]!r}; write KEY[=VALUE]:EFFECT, where {_EFFECTS}"
        )
    return Taint(key=match["key"], value="" if removal else match["value"], effect=match["effect"])


def _toleration(text: str) -> Toleration:
    match = _FORM.fullmatch(text)
    if not match:
        raise _invalid(
            f"cannot read the toleration {text[:80]!r}; write KEY[=VALUE][:EFFECT[:SECONDS]],"
            f" where {_EFFECTS}"
        )
    return Toleration(
        key="" if match["key"] == "*" else match["key"],
        operator="Exists" if match["value"] is None else "Equal",
        value=match["value"],
        effect=match["effect"],
        toleration_seconds=int(match["seconds"]) if match["seconds"] else None,
    )


def _invalid(problem: str) -> Exception:
    # The errors load gRPC, which the builders otherwise do without.
    from podyard._errors import InvalidArgument

    return InvalidArgument(problem)
