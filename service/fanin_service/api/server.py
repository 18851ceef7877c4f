"""Runs the application on a port."""

import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import uvicorn

from fanin import Client, ops
from fanin.errors import Unavailable
from fanin_service.api.app import create_app
from fanin_service.engine import Engine

BANNER = "Fanin is serving on"
_KEEP_ALIVE_SECONDS = 75  # longer than clients keep idle connections, so that it is they who close them
_DRAIN_SECONDS = 20


def serve(host: str, port: int, device: str) -> None:
    with ThreadPoolExecutor(1, thread_name_prefix="fanin-compute") as compute:
        engine = Engine.on_device(device, compute)
        _try_device(engine)
        config = uvicorn.Config(
            create_app(engine),
            log_level="warning",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        with _listen(host, port) as listener:
            address = f"[{host}]" if ":" in host else host
            print(f"{BANNER} http://{address}:{listener.getsockname()[1]} ({engine.target.describe()})", flush=True)
            uvicorn.Server(config).run([listener])


def _try_device(engine: Engine) -> None:
    """Builds the extension and one kernel, so that a missing compiler stops the start and not a request."""
    total = ops.segment_reduce([2], np.array([1, 2], np.float32), client=Client(engine))
    if total.tolist() != [3]:
        raise Unavailable(f"{engine.target.describe()} added 1 and 2 to {total}; run `fanin doctor`")


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Unavailable(f"cannot listen on {host}:{port}: {error.strerror}") from None
    # Connections inherit this. asyncio would not set it for a socket that it did not make.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
