"""Serves the page on loopback, and only to requests that come from the page itself."""

import asyncio
import logging
import signal
from collections.abc import Callable
from typing import Any

from bokeh.resources import Resources
from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from tornado import httpserver, ioloop, netutil, web

from zoo.errors import InputError
from zoo.playground.page import Page

_HOSTS = ["127.0.0.1", "localhost"]
_MAX_MESSAGE_BYTES = 100_000_000  # an uploaded file is one message, in base64


def is_trusted(request: Any) -> bool:
    """Another site may link to the page, but may not embed it, fetch it or open its websocket."""
    header, own_origin = request.headers.get, f"http://{request.host}"
    is_cross_site = header("Sec-Fetch-Site") in ("cross-site", "same-site")
    return (
        request.host_name in _HOSTS  # stops DNS rebinding
        and header("Origin", own_origin) == own_origin
        and (not is_cross_site or header("Sec-Fetch-Dest") == "document")
    )


class _Application(BokehTornado):
    def find_handler(self, request: Any, **kwargs: Any) -> Any:
        if is_trusted(request):
            return super().find_handler(request, **kwargs)
        return self.get_handler_delegate(request, web.ErrorHandler, {"status_code": 403})

    def resources(self, absolute_url: Any = None) -> Resources:
        """Only the scripts that the page uses, and never from a CDN, whatever Bokeh's settings."""
        return Resources(mode="server", root_url="/", components=["bokeh", "bokeh-widgets"])


async def serve(port: int, announce: Callable[[str], None]) -> None:
    """Calls `announce` with the page's URL, and then serves until Ctrl-C or SIGTERM."""
    try:
        sockets = netutil.bind_sockets(port, _HOSTS[0])
    except OSError as error:
        raise InputError(f"Cannot use port {port}: {error.strerror}. Try --port 0.") from error
    page: Any = Page
    application = _Application(
        page, extra_websocket_origins=_HOSTS, websocket_max_message_size_bytes=_MAX_MESSAGE_BYTES
    )
    http = httpserver.HTTPServer(application)
    http.add_sockets(sockets)
    server: Any = BaseServer(ioloop.IOLoop.current(), application, http)
    server.start()
    # Bokeh would warn about every part of a frame that a closing tab did not receive.
    logging.getLogger("bokeh.server.views.ws").setLevel(logging.ERROR)
    # An exception raised in the middle of a frame would print a traceback.
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    announce(f"http://{_HOSTS[0]}:{sockets[0].getsockname()[1]}/")
    await stop.wait()
    for session in server.get_sessions():
        await session.with_document_locked(session.document.clear)  # lets its frame finish
