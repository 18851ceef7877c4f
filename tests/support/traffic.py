"""Requests to a real service, and ways to hold them up or lose their replies."""

import contextlib
import io
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pyarrow as pa

import fanin
from fanin import ops

NODES = 4096
TOY = "/v1/graphs/toy"


def out(reply):
    return reply.raise_for_status().json()["out"]


def as_npy(array, **options):
    file = io.BytesIO()
    np.save(file, array, **options)
    return file.getvalue()


def as_arrow(**columns):
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    return sink.getvalue().to_pybytes()


def prepared(url, widths):
    """A graph with a field of ones for each width, whose sums are compiled."""
    g = fanin.connect(url).create_graph((np.arange(NODES), np.arange(NODES)), name="g")
    for width in widths:
        g.ndata[f"x{width}"] = np.ones((NODES, width), np.float32)
        summed(g, width)
    return g


def summed(g, width):
    return ops.copy_u_sum(g, g.ndata[f"x{width}"]).numpy().mean()


@contextlib.contextmanager
def stalled(rig, work):
    """Holds `work` in its first kernel, and gives a pool for more."""
    rig.launches()
    rig.set("stall")
    with ThreadPoolExecutor(80) as pool:
        first = pool.submit(work)
        try:
            rig.wait_until_stalled()
            yield pool
        finally:
            rig.clear("stall")
        first.result()


def address(url):
    return httpx.URL(url).host, httpx.URL(url).port


class Relay:
    """Passes connections on to a service, counts them, and can lose a reply."""

    def __init__(self, url):
        self.connections, self.requests, self.lose_replies = 0, 0, 0
        self._listener, self._service = socket.create_server(("127.0.0.1", 0)), address(url)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            near, far = self._listener.accept()[0], socket.create_connection(self._service)
            self.connections += 1
            for ends in ((near, far, False), (far, near, True)):
                threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink, is_reply):
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                self.requests += not is_reply and b" HTTP/1.1\r\n" in data
                if is_reply and self.lose_replies:
                    self.lose_replies -= 1
                    break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)
