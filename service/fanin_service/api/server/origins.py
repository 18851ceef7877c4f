"""Which web pages may call, and by which names the service may be called.

A key keeps pages out, since a browser never sends one unasked. Without a key, a page could post across origins, or
point its own name at this machine and then read too. `Origin` gives the first away, and `Host` the second.
"""

import functools
import ipaddress
import socket

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from fanin.errors import PermissionDenied, quote
from fanin_service.settings import Settings
from fanin_service.sites import ANY, DEFAULT_PORTS, Site

# No stranger can register these. By the last two, a container on a laptop reaches the laptop's loopback.
_LOCAL_NAMES = ("localhost", "*.localhost", "host.docker.internal", "host.containers.internal")
_EXPOSED = ("accept-encoding", "allow", "fanin-warnings", "retry-after", "server-timing", "x-request-id")


class Origins:
    """Starlette's check of hosts is not used, since it answers 400 in plain text and knows no ranges of addresses."""

    def __init__(self, settings: Settings, on_loopback: bool) -> None:
        keyless = not (settings.api_key or settings.read_api_key)
        self._local = (*_LOCAL_NAMES, settings.host.lower(), socket.gethostname().lower())
        self._hosts = tuple(site.host for site in map(Site.of_host, settings.allowed_hosts) if site)
        self._origins = [str(Site.of_origin(origin) or ANY) for origin in settings.allowed_origins]
        self._checks_host = ANY not in self._hosts and (bool(self._hosts) or (keyless and on_loopback))
        self._checks_origin = ANY not in self._origins and keyless

    def refusal(self, scope: Scope) -> PermissionDenied | None:
        """Why a request is not served, if it is not. gRPC hides the host, and no page is of Flight's own origin."""
        for name, value in scope["headers"]:
            if name == b"host" and not self._takes_host(text := value.decode("latin-1"), scope):
                return PermissionDenied(
                    f"the Host {quote(text)} is not a name of this service; "
                    "call it as localhost, or add the name to --allowed-hosts"
                )
            if name == b"origin" and not self._takes_origin(text := value.decode("latin-1"), scope):
                return PermissionDenied(
                    f"the Origin {quote(text)} is not this service's own; add it to --allowed-origins, or set a key"
                )
        return None

    def with_cors(self, gate: ASGIApp) -> ASGIApp:
        """The gate, with replies that the allowed origins' pages may read."""
        if not self._origins:
            return gate
        cors = CORSMiddleware(gate, self._origins, allow_methods=["*"], allow_headers=["*"], expose_headers=_EXPOSED)

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            await (gate if self.refusal(scope) else cors)(scope, receive, send)  # the gate refuses, and records it

        return app

    def _takes_host(self, text: str, scope: Scope) -> bool:
        if not self._checks_host or not text:  # a browser always names a host
            return True
        site, reached_at = Site.of_host(text), (scope.get("server") or [None])[0]
        return site is not None and (
            site.host == reached_at or self._is_local(site.host) or _matches(site.host, self._hosts)
        )

    def _takes_origin(self, text: str, scope: Scope) -> bool:
        headers = dict(scope["headers"])
        # Only a browser can set this, and it knows the address that it called whatever a proxy makes of Host.
        if not self._checks_origin or headers.get(b"sec-fetch-site") == b"same-origin":
            return True
        if (origin := Site.of_origin(text)) is None:
            return False
        called = (headers.get(name, b"").decode("latin-1").partition(",")[0] for name in (b"host", b"x-forwarded-host"))
        return str(origin) in self._origins or any(
            (site := Site.of_host(host)) and self._takes_host(host, scope) and self._is_same(origin, site, scope)
            for host in called
        )

    def _is_same(self, origin: Site, called: Site, scope: Scope) -> bool:
        if self._is_local(called.host):  # another port of this machine is another program
            scheme = scope.get("scheme", "http")
            is_here = (origin.scheme, origin.port) == (scheme, called.port or DEFAULT_PORTS[scheme])
            return is_here and self._is_local(origin.host)
        return origin.host == called.host and called.port in (origin.port, None)  # proxies often drop the port

    def _is_local(self, host: str) -> bool:
        return _matches(host, self._local) or _is_own_address(host)


def _matches(host: str, patterns: tuple[str, ...]) -> bool:
    return host in patterns or any(each.startswith("*.") and host.endswith(each[1:]) for each in patterns)


@functools.lru_cache(64)
def _is_own_address(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
