"""Hosts and origins, as headers and settings spell them."""

import re
from typing import NamedTuple, Self

ANY = "*"
DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"(?:\[([0-9a-f:.]{2,45})\]|(\*|(?:\*\.)?[a-z0-9_.-]{1,253}?)\.?)(?::([0-9]{1,5}))?")
_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://([^/*]+)/?")


class Site(NamedTuple):
    """In lower case, and with no brackets round an IPv6 address."""

    scheme: str
    host: str
    port: int | None

    @classmethod
    def of_host(cls, text: str) -> Self | None:
        """From `name[:port]`, or None."""
        found = _HOST.fullmatch(text.strip().lower())
        return cls("", found[1] or found[2], int(found[3]) if found[3] else None) if found else None

    @classmethod
    def of_origin(cls, text: str) -> Self | None:
        """From `scheme://name[:port]`, or None."""
        found = _ORIGIN.fullmatch(text.strip().lower())
        if found is None or (site := cls.of_host(found[2])) is None:
            return None
        return cls(found[1], site.host, DEFAULT_PORTS.get(found[1]) if site.port is None else site.port)

    def __str__(self) -> str:
        """As a browser writes an origin."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}" + ("" if self.port == DEFAULT_PORTS.get(self.scheme) else f":{self.port}")
