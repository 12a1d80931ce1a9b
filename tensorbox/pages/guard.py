"""Lets only the user's own page reach its server."""

import hmac

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HOSTS = ("127.0.0.1", "localhost")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    """Middleware that checks the Host, the Origin and the token of every request.

    The page is `/?token=TOKEN`, and all else is below `/TOKEN/`. A cookie is not used, because a
    browser would send it to every other server on this machine as well.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(Request(scope))
        app = PlainTextResponse(refusal, 403) if refusal else self._app
        await app(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> str | None:
        host, path = request.headers.get("host", ""), request.scope["path"]
        name, _, port = host.partition(":")
        if name not in _HOSTS or (port and not port.isdecimal()):  # a tunnel may change the port
            return "This server answers only at 127.0.0.1 and localhost."
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return "This server answers only its own page."
        given = request.query_params.get("token", "") if path == "/" else path[1:].split("/")[0]
        if not hmac.compare_digest(given.encode(errors="replace"), self._token.encode()):
            return "Open the whole link that the command printed. Each start has a new one."
        return None
