"""An extender: an HTTP service that a profile asks about pods."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Tls:
    """Files are paths and data is PEM. Data wins over a file."""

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
