"""`podyard token`."""

from typing import Annotated, Literal

from typer import Argument, Context, Option, Typer

from podyard import AsyncClient
from podyard.v1.token_service_pb2 import Role, Token
from podyard_cli.options import Server
from podyard_cli.session import with_client
from podyard_cli.showing.summaries import age
from podyard_cli.showing.tables import print_table
from podyard_cli.terminal import Failure, note, say

token = Typer(help="Create, list and revoke tokens.", rich_markup_mode=None)

_Name = Annotated[str, Argument(metavar="NAME", help="The token's name, which owns its pods.")]


@token.command()
def create(
    context: Context,
    name: _Name,
    role: Annotated[
        Literal["admin", "submitter", "agent", "viewer"], Option(help="What it may do.")
    ],
    namespace: Annotated[
        list[str] | None,
        Option("--namespace", "-n", metavar="NAME", help="A submitter's namespace. Repeatable."),
    ] = None,
    priority_class: Annotated[
        list[str] | None, Option(metavar="NAME", help="A class that it may use. Repeatable.")
    ] = None,
    queue: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A queue that it may submit to; by default all. Repeatable."),
    ] = None,
    node: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="An agent's node, or a prefix such as 'gpu-*'. Repeatable."),
    ] = None,
    account: Annotated[
        str, Option(metavar="USER", help="The Unix account that a root agent runs its pods as.")
    ] = "",
    server: Server = None,
) -> None:
    """Make a token and print its secret, which cannot be shown again."""
    # Dropping a -n from before the command would give a viewer or an admin every namespace.
    if not namespace and (earlier := context.find_root().params.get("namespace")):
        namespace = [earlier]
    created = with_client(
        server,
        lambda client: client.create_token(
            name,
            role,
            namespaces=_split(namespace),
            priority_classes=_split(priority_class),
            queues=_split(queue),
            nodes=_split(node),
            account=account,
        ),
    )
    say(created.secret)
    note(f"token/{name} created; its holder sets PODYARD_TOKEN to this, which is shown only once")


@token.command("list")
def list_(server: Server = None) -> None:
    """List the tokens, without their secrets."""
    header = (
        "NAME",
        "ROLE",
        "NAMESPACES",
        "PRIORITY-CLASSES",
        "NODES",
        "QUEUES",
        "ACCOUNT",
        "SERVER",
        "AGE",
    )
    tokens = with_client(server, AsyncClient.list_tokens)
    print_table(header, [_cells(each) for each in tokens], headed=True)


@token.command()
def revoke(name: _Name, server: Server = None) -> None:
    """End a token and its open streams. Its pods stay."""
    if not with_client(server, lambda client: client.revoke_token(name)):
        raise Failure(f"token {name} not found; `podyard token list` lists those that exist")
    say(f"token/{name} revoked")


def _split(values: list[str] | None) -> list[str]:
    return [each.strip() for value in values or () for each in value.split(",")]


def _cells(each: Token) -> list[str]:
    role = Role.Name(each.role).removeprefix("ROLE_").lower()
    grants = map(",".join, (each.namespaces, each.priority_classes, each.nodes, each.queues))
    return [each.name, role, *grants, each.account, each.server, age(each.create_time)]
