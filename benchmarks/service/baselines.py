"""A process that does the least that a service could: a bare socket, and a FastAPI route with nothing in it."""

import socket
import sys
import threading

import numpy as np
import uvicorn
from fastapi import FastAPI

UPLOAD, DOWNLOAD = b"u", b"d"

app = FastAPI()


@app.post("/empty")
async def empty() -> dict[str, str]:
    return {}


def receive_into(connection: socket.socket, buffer: memoryview) -> None:
    filled = 0
    while filled < len(buffer):
        if not (count := connection.recv_into(buffer[filled:])):
            raise ConnectionError("the other end closed")
        filled += count


def _echo(listener: socket.socket, nbytes: int) -> None:
    buffer, (connection, _) = np.ones(nbytes, np.uint8).data, listener.accept()
    while order := connection.recv(1):
        if order == UPLOAD:
            receive_into(connection, buffer)
        connection.sendall(order if order == UPLOAD else buffer)


if __name__ == "__main__":
    raw, web = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
    threading.Thread(target=_echo, args=(raw, int(sys.argv[1])), daemon=True).start()
    print(raw.getsockname()[1], web.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False, timeout_keep_alive=600)).run([web])
