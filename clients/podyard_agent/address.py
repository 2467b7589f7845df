"""The address at which other nodes reach this one."""

import contextlib
import ipaddress
import re
import socket
from collections.abc import Iterable, Iterator

import psutil

from podyard.v1.node_pb2 import NodeAddress
from podyard_agent.errors import AgentError

_HOST_NAME = re.compile(r"\w[\w.-]{0,252}", re.ASCII)


def parse_address(text: str) -> NodeAddress:
    """Read the value of --address. Raises AgentError unless it is an IP address or a host name."""
    try:
        address = ipaddress.ip_address(re.sub(r"^\[(.*)\]$", r"\1", text))
    except ValueError:
        if _HOST_NAME.fullmatch(text):
            return NodeAddress(type="Hostname", address=text)
    else:
        if not address.is_unspecified:
            return NodeAddress(type="InternalIP", address=str(address))
    raise AgentError(
        f"--address {text[:80]!r} is not where other nodes can reach this one; "
        "give an IP address or a host name, with no port"
    )


def address_towards(servers: Iterable[str]) -> NodeAddress | None:
    """Find this machine's end of the route to a server, or None while there is no route. Blocks.

    An address that is not a loopback address is preferred.
    """
    found = None
    for server in servers:
        for address in _source_addresses(server):
            if not ipaddress.ip_address(address).is_loopback:
                return NodeAddress(type="InternalIP", address=address)
            found = found or NodeAddress(type="InternalIP", address=address)
    return found


def interface_of(address: str) -> str:
    """The network interface that has an address or a host name, or "" if none has. Blocks."""
    try:
        wanted = {each[4][0] for each in socket.getaddrinfo(address, None)}
    except (OSError, UnicodeError):
        return ""
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, own in interfaces if wanted & {each.address for each in own}), "")


def _source_addresses(server: str) -> Iterator[str]:
    """Yield the local addresses from which a server would be reached, IPv4 first.

    Connecting a datagram socket picks a route and sends nothing.
    """
    host, _, port = server.rpartition(":")
    try:
        targets = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_DGRAM)
    except (OSError, UnicodeError):
        return
    for family, kind, _, _, target in sorted(targets, key=lambda each: each[0] != socket.AF_INET):
        with contextlib.suppress(OSError), socket.socket(family, kind) as probe:
            probe.connect(target)
            yield probe.getsockname()[0]
