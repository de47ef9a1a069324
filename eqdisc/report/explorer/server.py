"""Serve the explorer to this machine alone."""

import secrets
import webbrowser
from collections.abc import Callable
from typing import Any

from eqdisc.errors import InputError

_LOOPBACK = "127.0.0.1"


def serve(explorer: Any, port: int, announce: Callable[[str], None], open_browser: bool) -> None:
    """Run until interrupted. The path is random, since other users of a machine share its loopback."""
    import panel as pn

    path = f"/{secrets.token_urlsafe(16)}"
    try:
        server = pn.io.server.get_server(
            {path: explorer.for_new_page},
            port=port,
            address=_LOOPBACK,
            title="eqdisc",
            use_index=False,
            redirect_root=False,
        )
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port}: {error}. Choose another --port.") from error
    address = f"http://localhost:{server.port}{path}"
    server.start()
    announce(address)
    if open_browser:
        webbrowser.open(address)
    server.io_loop.start()
