"""/healthz and /readyz. They need no token, so they say yes or no, and they wait for nothing."""

from aiohttp import web

from podyard_service.web.backend import Backend

_ALIVE = "/healthz"
_READY = "/readyz"
PATHS = (_ALIVE, _READY)

_HEADERS = {"Cache-Control": "no-store"}


def add_routes(app: web.Application, backend: Backend) -> None:
    async def alive(request: web.Request) -> web.Response:
        return web.Response(text="ok\n", headers=_HEADERS)

    async def ready(request: web.Request) -> web.Response:
        if backend.scheduler.ready:
            return await alive(request)
        return web.Response(status=503, text="not ready\n", headers=_HEADERS)

    app.router.add_get(_ALIVE, alive)
    app.router.add_get(_READY, ready)
