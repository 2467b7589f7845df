"""Who is calling, and which namespaces and nodes are theirs."""

from collections.abc import Iterable

from podyard.v1 import token_service_pb2 as tokens
from podyard_service.engine.errors import RequestError


class Unauthenticated(RequestError):
    """The call carries no valid token."""


class Denied(RequestError):
    """The caller may not do what it asks."""


class Caller:
    """The holder of a token, with its role and grants.

    `permissions` decides which RPCs a role may call; this narrows what they may touch.
    """

    def __init__(self, token: tokens.Token) -> None:
        self.name = "admin" if token.server else token.name  # the owner of its pods
        self.role = token.role
        self.account = token.account
        self.is_server = bool(token.server)
        self.is_admin = token.role == tokens.ROLE_ADMIN
        self.is_agent = token.role == tokens.ROLE_AGENT
        self.is_submitter = token.role == tokens.ROLE_SUBMITTER
        self.namespaces = frozenset(token.namespaces)
        self.priority_classes = frozenset(token.priority_classes)
        self.queues = frozenset(token.queues)
        self.node_prefixes = tuple(each[:-1] for each in token.nodes if each.endswith("*"))
        self._nodes = frozenset(token.nodes)

    def has_namespace(self, namespace: str) -> bool:
        return not self.is_submitter or namespace in self.namespaces

    def has_node(self, name: str) -> bool:
        if not self.is_agent:
            return True
        return bool(name) and (name in self._nodes or name.startswith(self.node_prefixes))

    def require_namespace(self, namespace: str) -> None:
        if not self.has_namespace(namespace):
            raise self.denied(f"use namespace {namespace}; it has {listed(self.namespaces)}")

    def require_nodes(self, names: Iterable[str]) -> None:
        if not self.is_agent:
            return
        for name in names:
            if not self.has_node(name):
                raise self.denied(f"act for node {name}; it has {listed(self._nodes)}")

    def denied(self, action: str) -> Denied:
        role = tokens.Role.Name(self.role).removeprefix("ROLE_").lower()
        return Denied(f"the {role} token {self.name} may not {action}")


def listed(names: Iterable[str]) -> str:
    """The first few names in order, for an error message."""
    ordered = sorted(names)
    return ", ".join([*ordered[:5], "..."] if len(ordered) > 5 else ordered) or "none"


def bearer(metadata: Iterable[tuple[str, str | bytes]]) -> str:
    """The secret that a call carries."""
    for key, value in metadata:
        if key == "authorization" and isinstance(value, str):
            scheme, _, secret = value.partition(" ")
            if scheme.lower() == "bearer":
                return secret.strip()
    raise Unauthenticated("no token was sent as 'authorization: Bearer TOKEN'")
