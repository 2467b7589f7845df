"""Which objects a command line means, in kubectl's words, and fetching them."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass

from podyard import AsyncClient, NotFound
from podyard.v1.node_pb2 import Node
from podyard.v1.pod_pb2 import Pod
from podyard_cli.terminal import UsageFailure

Object = Pod | Node
# The kind, the namespace ("" for a node) and the name.
Key = tuple[str, str, str]

_ALIASES = dict.fromkeys(("pod", "pods", "po"), "Pod") | dict.fromkeys(
    ("node", "nodes", "no"), "Node"
)
# Past this many names, listing their kind is quicker than asking for each.
_MOST_SINGLE_READS = 200


@dataclass(frozen=True)
class Targets:
    # The names by kind. A kind with none means every object that passes the selector.
    names: dict[str, list[str]]
    # "" means all.
    namespace: str
    selector: str | None

    @property
    def keys(self) -> list[Key]:
        return [
            (kind, self.namespace if kind == "Pod" else "", name)
            for kind, names in self.names.items()
            for name in names
        ]

    async def fetch(self, client: AsyncClient, kind: str) -> AsyncIterator[Object]:
        if self.names[kind]:
            for key in self.keys:
                if key[0] == kind:
                    yield await read(client, key)
        else:
            async for item in _listing(client, kind, self.namespace, self.selector):
                yield item

    def nothing_found(self) -> str:
        kinds = " or ".join(f"{kind.lower()}s" for kind in self.names)
        place = f" in namespace {self.namespace}" if self.namespace and "Pod" in self.names else ""
        return f"no {kinds}{place}" + (f" match {self.selector}" if self.selector else "")


def parse_targets(
    words: list[str] | None,
    namespace: str | None,
    all_namespaces: bool = False,
    selector: str | None = None,
) -> Targets:
    """`KIND[,KIND] [NAME]...` or `KIND/NAME...`."""
    if not words:
        raise UsageFailure("the kind is missing; say pods or nodes")
    names: dict[str, list[str]] = {}
    if "/" in words[0]:
        for word in dict.fromkeys(words):
            kind, _, name = word.partition("/")
            if not name:
                raise UsageFailure(f"{word!r} is not KIND/NAME; write it like pod/train")
            names.setdefault(_kind(kind), []).append(name)
    else:
        # As in kubectl, "all" leaves nodes out, and so does `delete all --all`.
        kinds = "pods" if words[0] == "all" else words[0]
        names = {_kind(kind): list(dict.fromkeys(words[1:])) for kind in kinds.split(",")}
    for name in (name for group in names.values() for name in group):
        if "/" in name or not name:
            raise UsageFailure(f"{name!r} is not a name; write KIND NAME, and -n for a namespace")
    if selector is not None and not selector.strip():
        raise UsageFailure("the selector is empty; write it like -l app=web, or leave -l out")
    if selector and any(names.values()):
        raise UsageFailure("names and a selector cannot be combined; give one or the other")
    if all_namespaces and names.get("Pod"):
        raise UsageFailure("a pod's name holds within one namespace; use -n instead of -A")
    return Targets(names, "" if all_namespaces else namespace or "default", selector)


def pod_words(words: list[str] | None) -> list[str]:
    """For commands that take only pods, where `NAME`, `pod NAME` and `pod/NAME` are all at home."""
    names = list(words or ())
    if len(names) > 1 and _ALIASES.get(names[0].lower()) == "Pod":
        del names[0]
    for index, word in enumerate(names):
        kind, slash, name = word.partition("/")
        if slash and _kind(kind) != "Pod":
            raise UsageFailure(f"{word} is not a pod; give a pod's name")
        names[index] = name if slash else word
    return ["pods", *names]


def _kind(word: str) -> str:
    if word.lower() not in _ALIASES:
        raise UsageFailure(f"{word!r} is not a kind; say pods or nodes, then any names")
    return _ALIASES[word.lower()]


def key_of(item: Object) -> Key:
    namespace = item.metadata.namespace if isinstance(item, Pod) else ""
    return type(item).__name__, namespace, item.metadata.name


def title(item: Object) -> str:
    """As in "pod/train"."""
    return f"{type(item).__name__.lower()}/{item.metadata.name or item.metadata.generate_name}"


async def read(client: AsyncClient, key: Key) -> Object:
    kind, namespace, name = key
    if kind == "Pod":
        return await client.get_pod(name, namespace=namespace)
    return await client.get_node(name)


async def existing(client: AsyncClient, keys: Iterable[Key]) -> dict[Key, Object]:
    """Those of the objects that the server has."""
    wanted = set(keys)
    found: dict[Key, Object] = {}
    if len(wanted) > _MOST_SINGLE_READS:
        for kind, namespace in {key[:2] for key in wanted}:
            async for item in _listing(client, kind, namespace, None):
                if (key := key_of(item)) in wanted:
                    found[key] = item
        return found
    answers = await asyncio.gather(*(read(client, key) for key in wanted), return_exceptions=True)
    for key, answer in zip(wanted, answers, strict=True):
        if not isinstance(answer, BaseException):
            found[key] = answer
        elif not isinstance(answer, NotFound):
            raise answer
    return found


def _listing(
    client: AsyncClient, kind: str, namespace: str, selector: str | None
) -> AsyncIterator[Object]:
    if kind == "Pod":
        return client.list_pods(namespace=namespace, selector=selector)
    return client.list_nodes(selector=selector)
