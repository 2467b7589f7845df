"""A server's certificates, for listening and for calling other replicas."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, NoReturn

import grpc

from podyard._internal.limits import MAX_SETTINGS_BYTES, read_file


class TlsError(Exception):
    """A certificate or a key cannot be used. The message is one line, which names the file."""


class Identity(NamedTuple):
    """The files of a certificate chain and of its key."""

    cert: Path
    key: Path

    def read(self) -> tuple[bytes, bytes]:
        """The key and the chain. gRPC would not say what is wrong with them."""

        def locked() -> NoReturn:
            raise TlsError(f"the key in {self.key} needs a passphrase; give one that does not")

        key = _contents(self.key)
        chain = _contents(self.cert)
        with _or_else(f"{self.cert} and {self.key} are not a PEM certificate and its key"):
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.cert, self.key, locked)
        return key, chain


class Tls(NamedTuple):
    """The files that a server needs for TLS."""

    identity: Identity
    client_ca: Path | None  # with this, every client needs a certificate that it has signed
    ca: Path | None  # what has signed the servers' certificates; None for the system's authorities
    as_client: Identity  # shown to other replicas

    def for_listening(self) -> grpc.ServerCredentials:
        roots = _authority(self.client_ca) if self.client_ca else None
        return grpc.ssl_server_credentials([self.identity.read()], roots, roots is not None)

    def for_http(self) -> ssl.SSLContext:
        """The context of the HTTP site.

        A client may show no certificate: the site decides what it gets then.
        """
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with _or_else("the TLS files changed while they were read; start again"):
            context.load_cert_chain(self.identity.cert, self.identity.key, password="")
            if self.client_ca:
                context.load_verify_locations(self.client_ca)
                context.verify_mode = ssl.CERT_OPTIONAL
        return context

    def for_calling(self) -> grpc.ChannelCredentials:
        bundle = self.ca or ssl.get_default_verify_paths().cafile
        roots = _authority(Path(bundle)) if bundle else None
        key, chain = self.as_client.read()
        return grpc.ssl_channel_credentials(roots, key, chain)


def _authority(path: Path) -> bytes:
    data = _contents(path)
    with _or_else(f"{path} holds no PEM certificate"):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    return data


def _contents(path: Path) -> bytes:
    try:
        return read_file(path, MAX_SETTINGS_BYTES)
    except OSError as error:
        raise TlsError(f"cannot read {path}: {error.strerror}") from None


@contextmanager
def _or_else(problem: str) -> Iterator[None]:
    try:
        yield
    except OSError:
        raise TlsError(problem) from None
