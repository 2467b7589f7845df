"""`podyard get`."""

from typing import Annotated, Literal

from typer import Option

from podyard import AsyncClient
from podyard.v1.node_pb2 import Node
from podyard.v1.pod_pb2 import Pod
from podyard_cli import summaries
from podyard_cli.dumps import print_json, print_yaml
from podyard_cli.options import AllNamespaces, Namespace, Objects, Selector, Server
from podyard_cli.session import with_client
from podyard_cli.tables import print_table
from podyard_cli.targets import Object, Targets, parse_targets, title
from podyard_cli.terminal import note, say


def get(
    objects: Objects = None,
    output: Annotated[
        Literal["wide", "json", "yaml", "name"] | None,
        Option("--output", "-o", help="More columns, whole objects, or only names."),
    ] = None,
    selector: Selector = None,
    no_headers: Annotated[bool, Option("--no-headers", help="Leave the header out.")] = False,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    server: Server = None,
) -> None:
    """List pods or nodes."""
    targets = parse_targets(objects, namespace, all_namespaces, selector)
    if output in ("json", "yaml"):
        items = with_client(server, lambda client: _manifests(client, targets))
        whole = {"apiVersion": "v1", "kind": "List", "items": items}
        (print_json if output == "json" else print_yaml)(
            items[0] if len(targets.keys) == 1 else whole
        )
    elif output == "name":
        with_client(server, lambda client: _print_names(client, targets))
    else:
        wide, headed = output == "wide", not no_headers
        with_client(server, lambda client: _print_tables(client, targets, wide, headed))


async def _manifests(client: AsyncClient, targets: Targets) -> list[dict[str, object]]:
    from podyard.manifests import to_dict

    return [to_dict(item) for kind in targets.names async for item in targets.fetch(client, kind)]


async def _print_names(client: AsyncClient, targets: Targets) -> None:
    for kind in targets.names:
        async for item in targets.fetch(client, kind):
            say(title(item))


async def _print_tables(client: AsyncClient, targets: Targets, wide: bool, headed: bool) -> None:
    printed = False
    for kind in targets.names:
        header, rows = [], []
        async for item in targets.fetch(client, kind):
            cells = _cells(item, wide, with_namespace=not targets.namespace)
            header = list(cells)
            rows.append(list(cells.values()))
        if rows:
            if printed:
                print()
            print_table(header, rows, headed)
            printed = True
    if not printed:
        note(targets.nothing_found())


def _cells(item: Object, wide: bool, with_namespace: bool) -> dict[str, str]:
    if isinstance(item, Node):
        return _node_cells(item, wide)
    first = {"NAMESPACE": item.metadata.namespace} if with_namespace else {}
    return first | _pod_cells(item, wide)


def _pod_cells(pod: Pod, wide: bool) -> dict[str, str]:
    cells = {
        "NAME": pod.metadata.name,
        "STATUS": summaries.pod_status(pod),
        "NODE": pod.status.node_name,
        "AGE": summaries.age(pod.metadata.creation_timestamp),
    }
    if wide:
        cells |= {
            "PRIORITY": str(pod.status.priority),
            "QUEUE": summaries.QUEUES.get(pod.status.queue, ""),
            "ATTEMPTS": str(pod.status.attempts[-1].number if pod.status.attempts else 0),
            "REQUESTS": summaries.pod_requests(pod),
            "LABELS": summaries.joined(pod.metadata.labels),
        }
    # The only column with spaces in it comes last.
    return cells | {"DETAIL": summaries.pod_detail(pod)}


def _node_cells(node: Node, wide: bool) -> dict[str, str]:
    usual = ("cpu", "memory", "pods")
    cells = {
        "NAME": node.metadata.name,
        **{resource.upper(): summaries.node_usage(node, resource) for resource in usual},
        "AGENT": "yes" if node.status.agent_instance else "no",
        "AGE": summaries.age(node.metadata.creation_timestamp),
    }
    if wide:
        others = summaries.allocatable(node).keys() - usual
        cells["OTHER"] = summaries.joined({r: summaries.node_usage(node, r) for r in others})
        cells["LABELS"] = summaries.joined(node.metadata.labels)
    return cells
