"""Exits with 0 if the service is ready. Usage: healthcheck.py [the service's process id, by default 1]"""

import argparse
import http.client
import os
import ssl
import sys
from pathlib import Path

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_TIMEOUT_SECONDS = 4


def _connect(process: str) -> http.client.HTTPConnection:
    """As in the service, a flag wins over its variable."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--host", default=os.environ.get("FANIN_HOST") or "127.0.0.1")
    parser.add_argument("--port", type=int, default=os.environ.get("FANIN_PORT") or 8000)
    parser.add_argument("--tls-cert", default=os.environ.get("FANIN_TLS_CERT"))
    words = os.fsdecode(Path("/proc", process, "cmdline").read_bytes()).split("\0")
    given, _ = parser.parse_known_args([word for word in words if word != "--"])  # an init puts one before its child
    host = _LOOPBACK.get(given.host, given.host)
    if not given.tls_cert:
        return http.client.HTTPConnection(host, given.port, timeout=_TIMEOUT_SECONDS)
    # The certificate is for the public name, and this sends no key.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return http.client.HTTPSConnection(host, given.port, timeout=_TIMEOUT_SECONDS, context=context)


def main(process: str = "1") -> int:
    try:
        connection = _connect(process)
        connection.request("GET", "/readyz")
        reply = connection.getresponse()
        print(reply.read().decode())
    except (OSError, http.client.HTTPException) as error:
        print(f"no answer: {error}")
        return 1
    return 0 if reply.status == 200 else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
