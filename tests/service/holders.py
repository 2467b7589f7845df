"""Callers with tokens of their own, and replicas that each have their own home."""

import contextlib
import itertools
from types import SimpleNamespace

from podyard import Client
from tests.support.processes import Site
from tests.support.wire import Wire

_numbers = itertools.count()


def admin(site):
    return Client(site.address, token=site.token)


def wire_to(site, secret):
    return Wire(SimpleNamespace(address=site.address, token=secret))


def holder(site, role, name=None, **grants):
    """A Wire with a new token, whose `name` and `secret` it has."""
    name = name or f"{role}-{next(_numbers)}"
    with admin(site) as client:
        secret = client.create_token(name, role, **grants).secret
    wire = wire_to(site, secret)
    wire.name, wire.secret = name, secret
    return wire


@contextlib.contextmanager
def replicas(folder, url, *flags):
    """A leader and a follower."""
    sites = [Site(folder / name) for name in ("leader", "follower")]
    try:
        for site in sites:
            site.serve("--db", url, *flags)
        assert ["leads now" in site.server.log.read_text() for site in sites] == [True, False]
        yield sites
    finally:
        for site in sites:
            site.close()
