"""What an operator can choose about a service. docs/operations.md gives each one's flag and variable."""

from dataclasses import dataclass, field
from pathlib import Path

from fanin.errors import InvalidArgument, quote
from fanin_service.sites import ANY, Site

DEFAULT_FLIGHT_PORT = 8815
BANNER = "Fanin is serving on"  # printed with both addresses, once it is ready


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    flight_port: int | None = None  # by default DEFAULT_FLIGHT_PORT, or any port if that one is taken
    allowed_hosts: tuple[str, ...] = ()  # beside its own
    allowed_origins: tuple[str, ...] = ()
    device: str = "auto"
    data_dir: Path | None = None
    memory_limit: int | None = None  # the three sizes default to shares of what is free
    queue_limit: int | None = None
    body_limit: int | None = None
    unnamed_ttl: float = 600
    idle_timeout: float = 30
    drain_timeout: float = 20
    adaptive: bool = True
    workers: int = 0
    coordinator: str | None = None
    worker_timeout: float = 10
    tls_cert: Path | None = None
    tls_key: Path | None = None
    log_level: str = "info"
    api_key: str | None = field(default=None, repr=False)
    read_api_key: str | None = field(default=None, repr=False)
    follow: str | None = None  # the primary's URL, if it is a replica
    follow_api_key: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise InvalidArgument("TLS needs both --tls-cert and --tls-key")
        for host in self.allowed_hosts:
            if not Site.of_host(host):
                raise InvalidArgument(
                    f"--allowed-hosts has {quote(host)}; pass names such as fanin.example.com or *.example.com"
                )
        for origin in self.allowed_origins:
            if origin != ANY and not Site.of_origin(origin):
                raise InvalidArgument(
                    f"--allowed-origins has {quote(origin)}; pass a scheme and a host, such as http://localhost:3000"
                )
        for name, key in (("FANIN_API_KEY", self.api_key), ("FANIN_READ_API_KEY", self.read_api_key)):
            if key is not None and not (key and key.isascii() and key.isprintable()):
                raise InvalidArgument(f"{name} must be one line of printable ASCII")
        if self.api_key is not None and self.api_key == self.read_api_key:
            raise InvalidArgument("FANIN_API_KEY and FANIN_READ_API_KEY are the same, so readers could write")
