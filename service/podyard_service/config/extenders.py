"""The reader of `extenders`, in a KubeSchedulerConfiguration or a legacy Policy."""

import re
from base64 import b64decode
from urllib.parse import urlsplit

from podyard._internal.documents.errors import quoted
from podyard_service.config.fields import MAX_INT32, Field
from podyard_service.engine.model.extenders import Extender, Tls
from podyard_service.plugins.node_resources_fit import is_extended

_KEYS = (
    "urlPrefix",
    "filterVerb",
    "prioritizeVerb",
    "preemptVerb",
    "bindVerb",
    "weight",
    "enableHTTPS",
    "tlsConfig",
    "httpTimeout",
    "nodeCacheCapable",
    "managedResources",
    "ignorable",
)
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_SPAN = re.compile(rf"([0-9]{{1,19}}(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})")


def read_extenders(field: Field, legacy: bool) -> tuple[tuple[Extender, ...], frozenset[str]]:
    """The extenders, and the resources that they take out of the fit check.

    `legacy` is true for a Policy.
    """
    extenders = []
    managed: dict[str, bool] = {}  # for each resource, whether the scheduler ignores it
    for each in field:
        own = []
        each.in_any_case(*_KEYS)
        for resource in each["managedResources"]:
            name_field = resource.only("name", "ignoredByScheduler")["name"]
            if not is_extended(name := name_field.key()):
                raise name_field.error(f"{name} is no extended resource, such as example.com/gpu")
            if name in managed:
                raise name_field.error(
                    f"{name} is already managed; list it once, under one extender"
                )
            managed[name] = resource["ignoredByScheduler"].boolean()
            own.append(name)
        extenders.append(_extender(each, frozenset(own), legacy))
    return tuple(extenders), frozenset(name for name, ignored in managed.items() if ignored)


def _extender(field: Field, managed: frozenset[str], legacy: bool) -> Extender:
    """One entry of `extenders`, which manages the resources in `managed`."""
    if field["bindVerb"].text(""):
        raise field["bindVerb"].error("only Podyard's own commit binds a pod; remove it")
    prioritize_verb = _verb(field["prioritizeVerb"])
    if prioritize_verb:
        weight = field["weight"].integer(1, MAX_INT32)
    else:
        weight = field["weight"].integer(0, MAX_INT32, 0) or 1
    return Extender(
        url_prefix=_url(field["urlPrefix"], field["enableHTTPS"].boolean()),
        filter_verb=_verb(field["filterVerb"]),
        prioritize_verb=prioritize_verb,
        preempt_verb=_verb(field["preemptVerb"]),
        weight=weight,
        legacy=legacy,
        node_cache_capable=field["nodeCacheCapable"].boolean(),
        ignorable=field["ignorable"].boolean(),
        managed_resources=managed,
        timeout=_seconds(field["httpTimeout"], legacy) or Extender.timeout,
        tls=_tls(field["tlsConfig"]),
    )


def _url(field: Field, https: bool) -> str:
    """The URL prefix, without a closing slash. With `https`, its scheme must be https."""
    text = field.text()
    try:
        url = urlsplit(text)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", text) or "?" in text or "#" in text:
        raise field.error("expected a URL such as http://127.0.0.1:8888/scheduler, with no query")
    if https and url.scheme != "https":
        raise field.error("would be called without TLS; start it with https://")
    return text.rstrip("/")


def _verb(field: Field) -> str:
    """The last part of a call's URL, or "" if the extender does not take that call."""
    if not re.fullmatch(r"[!-~]*", verb := field.text("")):
        raise field.error(f"expected the end of a URL, such as filter, found {quoted(verb)}")
    return verb


def _seconds(field: Field, legacy: bool) -> float:
    """A duration in Go's notation, or 0 if absent. A Policy may also give nanoseconds."""
    text = field.text("0")
    if text == "0" or (legacy and text.isdecimal()):
        return field.integer(0, 2**63 - 1, 0) / 1e9
    if not text or _SPAN.sub("", text):
        expected = "nanoseconds or a duration" if legacy else "a duration"
        raise field.error(f"expected {expected} such as 30s or 1m30s, found {quoted(text)}")
    return float(sum(float(amount) * _SECONDS[unit] for amount, unit in _SPAN.findall(text)))


def _tls(field: Field) -> Tls | None:
    """An extender's `tlsConfig`, or None if it has none."""
    parts = [f"{part}{form}" for part in ("ca", "cert", "key") for form in ("File", "Data")]
    field.in_any_case("insecure", "serverName", *parts)
    has = set()
    for part in parts:
        if field[part].text(""):
            has.add(part.removesuffix("File").removesuffix("Data"))
    insecure = field["insecure"].boolean()
    if insecure and "ca" in has:
        raise field["insecure"].error("contradicts the certificate authority; remove one")
    if ("cert" in has) != ("key" in has):
        raise field.error("a client certificate and its key go together; give both")
    if not field.given:
        return None
    return Tls(
        insecure=insecure,
        server_name=field["serverName"].text(""),
        ca_file=field["caFile"].text(""),
        cert_file=field["certFile"].text(""),
        key_file=field["keyFile"].text(""),
        ca_data=_pem(field["caData"]),
        cert_data=_pem(field["certData"]),
        key_data=_pem(field["keyData"]),
    )


def _pem(field: Field) -> bytes:
    """Decode base64. The error does not quote the value, which may be a key."""
    try:
        return b64decode("".join(field.text("").split()), validate=True)
    except ValueError:
        raise field.error("expected PEM data in base64") from None
