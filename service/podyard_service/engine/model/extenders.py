"""Extenders, which are HTTP services that a profile asks about pods, and what they are asked.

The engine does no I/O, so it hands out an `ExtenderRequest` and later gets an `ExtenderResult`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from podyard_service.engine.model.candidate import Candidate
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.pod import Pod


@dataclass(frozen=True)
class Tls:
    """An extender's TLS settings. Files are paths and data is PEM. Data wins over a file."""

    insecure: bool = False
    server_name: str = ""
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    ca_data: bytes = b""
    cert_data: bytes = b""
    key_data: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class Extender:
    """One extender, as the configuration describes it."""

    url_prefix: str  # http:// or https://, with no slash at its end
    filter_verb: str = ""  # an empty verb disables that call
    prioritize_verb: str = ""
    preempt_verb: str = ""
    weight: int = 1
    legacy: bool = False  # from a Policy: its scores are added unscaled
    node_cache_capable: bool = False
    ignorable: bool = False
    managed_resources: frozenset[str] = frozenset()  # if any, only pods that ask for one concern it
    timeout: float = 5.0
    tls: Tls | None = None

    def concerns(self, requests: Iterable[str]) -> bool:
        """Whether it has a say on a pod that requests these resources."""
        return not self.managed_resources or not self.managed_resources.isdisjoint(requests)


ExtenderSet = tuple[Extender, ...]  # those of a profile that have a say on one pod


@dataclass(eq=False)
class ExtenderRequest:
    """What extenders are to be asked about a pod: one of `nodes` and `candidates` is filled."""

    pod: Pod
    extenders: ExtenderSet
    nodes: list[Node] = field(default_factory=list)  # to filter and score
    candidates: list[Candidate] = field(default_factory=list)  # preemptions to narrow down


class ExtenderVictims(NamedTuple):
    """The pods that the extenders would have evicted from one node."""

    uids: frozenset[str]
    violations: int  # how many of them break a disruption budget


@dataclass
class ExtenderResult:
    """The extenders' answer to a request, by node name."""

    error: str = ""
    scores: dict[str, float] = field(default_factory=dict)  # has every node that passed
    objections: dict[str, str] = field(default_factory=dict)  # has every node that did not
    victims: dict[str, ExtenderVictims] | None = None  # once preemption was asked about
