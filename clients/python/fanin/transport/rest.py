"""Requests over HTTP, with Arrow bodies, on connections that are kept open."""

import urllib.request
from http.client import BadStatusLine
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
import urllib3
from urllib3 import exceptions

from fanin.errors import InvalidArgument, Unavailable, quote
from fanin.protocol import codec
from fanin.protocol.codec.encoding import SLICE_BYTES
from fanin.protocol.commands import Document
from fanin.protocol.routes import Request
from fanin.transport.connection import TIMEOUT_HEADER, Endpoint, Interrupted, error_of

_KEPT_CONNECTIONS = 64
_JOINED_BELOW = 2**16  # one write, where the copy costs less than the calls


class RestConnection:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._headers = {"accept": codec.MEDIA_TYPE, **endpoint.headers}
        options: dict[str, Any] = {"maxsize": _KEPT_CONNECTIONS, "ca_certs": endpoint.ca_file}
        parts = urlsplit(endpoint.address)
        proxy = None if urllib.request.proxy_bypass(parts.netloc) else urllib.request.getproxies().get(parts.scheme)
        try:
            self._pool: urllib3.HTTPConnectionPool | urllib3.ProxyManager = (
                _through(proxy, options)
                if proxy
                else urllib3.PoolManager(**options).connection_from_url(endpoint.address)
            )
        except exceptions.HTTPError as error:
            raise InvalidArgument(f"cannot connect to {endpoint.address}: {error}") from None
        self._prefix = endpoint.address if proxy else parts.path

    def call(self, request: Request, timeout: float | None) -> Document:
        headers = dict(self._headers)
        content: Any = None
        if timeout is not None:
            headers[TIMEOUT_HEADER] = f"{timeout:.3f}"
        if request.body is not None:
            encoded = codec.encode(request.body)
            content = bytes(encoded) if encoded.size < _JOINED_BELOW else encoded.slices()
            headers |= {"content-type": codec.MEDIA_TYPE, "content-length": str(encoded.size)}
        try:
            reply = self._pool.urlopen(
                request.method,
                self._prefix + request.target,
                body=content,
                headers=headers,
                timeout=timeout,
                retries=False,
                redirect=False,
                preload_content=False,
            )
            body = _read(reply)
        except exceptions.NewConnectionError as error:
            raise self._endpoint.refused(error.__cause__ or error) from None
        except exceptions.TimeoutError:
            raise self._endpoint.silent() from None
        except exceptions.ProtocolError as error:
            if isinstance(line := error.args[-1], BadStatusLine) and not isinstance(line, ConnectionError):
                raise self._endpoint.unreachable("it does not speak HTTP; for Flight's port, use grpc://") from None
            timed_out = isinstance(error.args[-1], TimeoutError)
            raise self._endpoint.silent() if timed_out else Interrupted(error.args[-1]) from None
        except exceptions.HTTPError as error:
            raise self._endpoint.unreachable(error) from None

        if reply.status < 300 and reply.headers.get("content-type") == codec.MEDIA_TYPE:
            return codec.decode(body)
        if reply.status == 204:
            return {}
        raise error_of(bytes(body)) or Unavailable(
            f"{self._endpoint.address} answered {reply.status}, and not as Fanin would: {quote(bytes(body[:200]))}"
        )

    def close(self) -> None:
        if isinstance(self._pool, urllib3.ProxyManager):
            self._pool.clear()
        else:
            self._pool.close()


def _through(proxy: str, options: dict[str, Any]) -> urllib3.ProxyManager:
    url = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    headers = urllib3.make_headers(proxy_basic_auth=unquote(url.auth)) if url.auth else None
    return urllib3.ProxyManager(url.url, proxy_headers=headers, **options)


def _read(reply: urllib3.BaseHTTPResponse) -> memoryview:
    length = reply.length_remaining
    if length is None or length < SLICE_BYTES or "content-encoding" in reply.headers:
        return memoryview(bytearray(reply.read()))
    body, filled = np.empty(length, np.uint8).data, 0
    while filled < length:
        piece = reply.read(SLICE_BYTES)  # raises if the stream ends early
        body[filled : filled + len(piece)] = piece
        filled += len(piece)
    return body
