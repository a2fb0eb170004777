"""Serves a run with waitress."""

import contextlib
import logging
import socket
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flask import Flask
from waitress import create_server, wasyncore

from miml_jax.active.loop import Strategy
from miml_jax.errors import InputError
from miml_jax.labelling.growth import Growth
from miml_jax.labelling.run import open_run
from miml_jax.labelling.session import Session
from miml_jax.labelling.sources import Sources
from miml_jax.web.app import create_app
from miml_jax.web.guard import token_for
from miml_jax.web.painting import MAX_PAINTING

DEFAULT_PORT = 8765
# A browser keeps six connections open. On Windows, `select` takes no more than 512.
_CONNECTIONS, _IDLE_SECONDS = 500, 30


def _listen(host: str, port: int | None, last: int = DEFAULT_PORT) -> socket.socket:
    """Without a `port`, on the run's `last` one, where open pages look for it; or on any."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, last if port is None else port), family=family)
    except OSError as error:
        if port is None:
            return _listen(host, 0)
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port or "
            "--host."
        ) from error


def _address(listener: socket.socket, token: str | None) -> str:
    host, port = listener.getsockname()[:2]
    host = socket.gethostname() if host in ("0.0.0.0", "::") else host
    query = f"?token={token}" if token else ""
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/{query}"


@contextlib.contextmanager
def _running(app: Flask, listener: socket.socket) -> Iterator[None]:
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a gallery always queues
    channels: dict[int, Any] = {}
    server: Any = create_server(
        *(app, channels),
        sockets=[listener],
        threads=12,
        max_request_body_size=MAX_PAINTING,
        connection_limit=_CONNECTIONS,
        channel_timeout=_IDLE_SECONDS,
        cleanup_interval=_IDLE_SECONDS // 3,
    )
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.task_dispatcher.shutdown()
        # Without the lock, a loop that is awake may close the trigger before it has been pulled.
        with server.trigger.lock:
            server.trigger.thunks.append(lambda: wasyncore.close_all(channels))
            server.trigger.pull_trigger()
        thread.join()


@contextlib.contextmanager
def serve(
    run: Path,
    sources: Sources,
    host: str = "127.0.0.1",
    port: int | None = None,
    budget: float | None = None,
    strategy: Strategy | None = None,
    sam: str | None = None,
) -> Iterator[str]:
    """Serves in the background, and gives the address. Leaving saves the model."""
    with (
        open_run(run, sources, wait=False) as (store, pool),
        _listen(host, port, (last := store.settings().get("port")) or DEFAULT_PORT) as listener,
    ):
        own = listener.getsockname()[1]
        if port is None and last not in (None, own):
            logging.getLogger(__name__).warning(
                "Port %d is taken, so pages that are still open there cannot reconnect.", last
            )
        store.set({"port": own} | ({} if budget is None else {"budget": budget}))
        store.set({} if sam is None else {"sam": sam and str(Path(sam).resolve())})
        token = token_for(host, run)
        with (
            contextlib.closing(Session(store, pool, strategy)) as session,
            contextlib.closing(Growth(session)) as growth,
            _running(create_app(session, token, growth), listener),
        ):
            yield _address(listener, token)
