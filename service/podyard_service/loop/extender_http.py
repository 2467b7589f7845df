"""One JSON call to an extender."""

import asyncio
import json
import logging
import ssl
import tempfile
from pathlib import Path
from typing import Any

import httpx

from podyard_service.engine.model.extenders import Extender, Tls

_ANSWER_BYTES = 256 * 2**20

# At lower levels it logs each URL, with any password in it.
logging.getLogger("httpx").setLevel(logging.WARNING)


class ExtenderError(Exception):
    """A call to an extender failed. The message has its URL, without any password."""

    def __init__(self, extender: Extender, verb: str, problem: str) -> None:
        url = httpx.URL(f"{extender.url_prefix}/{verb}").copy_with(userinfo=b"")
        super().__init__(f"extender {url}: {problem}")


class ExtenderHttp:
    """The HTTP clients: one for each extender, made on first use."""

    def __init__(self) -> None:
        self._clients: dict[Extender, httpx.AsyncClient] = {}

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    async def post(self, extender: Extender, verb: str, body: str) -> Any:
        """Post JSON to one of an extender's verbs, and return the parsed answer.

        The timeout covers the whole exchange. Raises ExtenderError.
        """
        name = extender.tls.server_name if extender.tls else ""
        try:
            async with (
                asyncio.timeout(extender.timeout),
                self._client(extender).stream(
                    "POST",
                    f"{extender.url_prefix}/{verb}",
                    content=body,
                    headers={"Content-Type": "application/json"},
                    extensions={"sni_hostname": name} if name else {},
                ) as response,
            ):
                if response.status_code != 200:
                    raise ExtenderError(extender, verb, f"status {response.status_code}")
                data = bytearray()
                async for chunk in response.aiter_bytes():
                    data += chunk
                    if len(data) > _ANSWER_BYTES:
                        raise ExtenderError(extender, verb, "the answer is over 256 MiB")
            return json.loads(data)
        except TimeoutError:
            raise ExtenderError(extender, verb, f"no answer in {extender.timeout:g} s") from None
        except (httpx.HTTPError, OSError) as error:
            raise ExtenderError(extender, verb, str(error) or type(error).__name__) from None
        except (ValueError, RecursionError):
            raise ExtenderError(extender, verb, "the answer is not JSON") from None

    def _client(self, extender: Extender) -> httpx.AsyncClient:
        if extender not in self._clients:
            context = _context(extender.tls or Tls())
            self._clients[extender] = httpx.AsyncClient(
                verify=context, timeout=None, trust_env=False
            )
        return self._clients[extender]


def check_tls(extender: Extender) -> None:
    """Raise ExtenderError if an extender's certificates or key cannot be loaded."""
    try:
        _context(extender.tls or Tls())
    except (OSError, ValueError) as error:
        raise ExtenderError(extender, "", f"its tlsConfig cannot be used: {error}") from None


def _context(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(
        cafile=None if tls.ca_data else tls.ca_file or None, cadata=tls.ca_data.decode() or None
    )
    if tls.insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if tls.cert_data or tls.cert_file:
        certificate = tls.cert_data or Path(tls.cert_file).read_bytes()
        key = tls.key_data or (Path(tls.key_file).read_bytes() if tls.key_file else b"")
        # The ssl module loads a client's certificate from a file only.
        with tempfile.NamedTemporaryFile() as chain:
            chain.write(certificate + b"\n" + key)
            chain.flush()
            context.load_cert_chain(chain.name)
    return context
