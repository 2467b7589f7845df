"""The words by which a command line names kinds, as kubectl does."""

from podyard._internal.kinds import KINDS
from podyard_cli.terminal import UsageFailure

# As in kubectl, "all" leaves out nodes, storage and policy, and so does `delete all --all`.
ALL = "po,job,svc,rs,rc,sts"

# The name of the kind that each word means.
ALIASES = {
    word: name for name, kind in KINDS.items() for word in (name.lower(), kind.plural, kind.short)
}

# The kinds as an error lists them: the common ones in full, and the others by their short names.
_COMMON = ("Pod", "Job", "Node", "Queue")
CHOICES = ", ".join(
    [KINDS[name].plural for name in _COMMON]
    + [kind.short for name, kind in KINDS.items() if name not in _COMMON]
)


def kind_named(word: str) -> str:
    """The name of the kind that a word means. It may have a group, as in "replicaset.apps"."""
    kind = ALIASES.get(word.lower().partition(".")[0])
    if kind is None:
        raise UsageFailure(f"{word!r} is not a kind; say one of {CHOICES}, then any names")
    return kind
