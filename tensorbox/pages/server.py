"""Serves one page and its requests on this machine's loopback address."""

import json
import mimetypes
import secrets
import socket
import threading
import webbrowser
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from pydantic import TypeAdapter, ValidationError, validate_call
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from tensorbox.console import say
from tensorbox.errors import TensorBoxError
from tensorbox.pages.guard import Guard

Handlers = Mapping[str, Callable[..., Any]]

_BODY = TypeAdapter(dict[str, Any])


def listen(port: int | None = None, usual: int = 0) -> socket.socket:
    """A listening socket at `port`. Without one, it is at the `usual` port or any that is free."""
    if port is None:
        with suppress(TensorBoxError):
            return listen(usual)
    try:
        return socket.create_server(("127.0.0.1", port or 0))
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0].rstrip(".")
        raise TensorBoxError(
            f"cannot listen at port {port}: {cause}. Choose another --port, or leave it out."
        ) from None


class Server:
    """`link` opens the page. A browser that asks before `run` is called waits for it.

    The page is `index.html` in the folder `static`, and finds that folder at `{token}/static/`.
    Its scripts import this package's from `../shared/`.

    `handlers` maps a request, such as "PUT /images/{id}", to the function that answers it. That
    runs in a thread, and gets the values of the path and of the JSON body as arguments, which are
    checked by its annotations. It returns a Response or values for JSON. A TensorBoxError reaches
    the page as its message, with its `http_status` or else 400.
    """

    def __init__(self, static: Path, handlers: Handlers, listener: socket.socket) -> None:
        token = secrets.token_hex(16)
        self.link = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
        self._listener = listener
        self._server = uvicorn.Server(
            uvicorn.Config(
                _application(static, handlers, token),
                log_level="error",
                lifespan="off",
                ws="none",
                proxy_headers=False,
                timeout_graceful_shutdown=5,
            )
        )

    def show_link(self, in_browser: bool) -> None:
        say(self.link)
        if in_browser:
            threading.Thread(target=webbrowser.open, args=[self.link], daemon=True).start()

    def run(self) -> None:
        """Serve until Ctrl-C, SIGTERM or `stop`."""
        self._server.run([self._listener])

    def stop(self) -> None:
        """Requests that have begun are still answered, so a handler may call it."""
        self._server.should_exit = True


def _application(static: Path, handlers: Handlers, token: str) -> Starlette:
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may say otherwise
    page = (static / "index.html").read_text("utf-8").replace("{token}", token)
    return Starlette(
        routes=[
            Route("/", HTMLResponse(page)),
            Mount(f"/{token}/api", routes=[_route(*each) for each in handlers.items()]),
            Mount(f"/{token}/static", StaticFiles(directory=static)),
            Mount(f"/{token}/shared", StaticFiles(directory=Path(__file__).with_name("static"))),
        ],
        middleware=[Middleware(Guard, token)],
    )


def _route(words: str, handler: Callable[..., Any]) -> Route:
    method, path = words.split()
    checked = validate_call(handler)

    async def endpoint(request: Request) -> Response:
        try:
            body = _BODY.validate_json(await request.body() or "{}")
            answer = await run_in_threadpool(partial(checked, **body | request.path_params))
        except ValidationError as error:
            first = error.errors()[0]
            return _json({"error": f"{'.'.join(map(str, first['loc']))}: {first['msg']}"}, 400)
        except (TensorBoxError, OSError, ClientDisconnect) as error:
            return _json({"error": str(error)}, getattr(error, "http_status", 400))
        return answer if isinstance(answer, Response) else _json(answer, 200)

    return Route(path, endpoint, methods=[method])


def _json(values: object, status: int) -> Response:
    """In ASCII, which can carry even a file name that is not valid UTF-8."""
    return Response(json.dumps(values), status, media_type="application/json")
