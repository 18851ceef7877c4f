"""`fanin serve` and `fanin worker`: their options, and their variables."""

import contextlib
import enum
import os
import signal
from pathlib import Path
from typing import Annotated, Any

import typer

from fanin.errors import InvalidArgument
from fanin_service.cli.options import Device
from fanin_service.settings import DEFAULT_FLIGHT_PORT, Settings
from fanin_service.sizes import parse_size

_MAX_SECONDS = 10**9


class Level(enum.StrEnum):
    info = enum.auto()
    warning = enum.auto()
    error = enum.auto()


def _option(name: str, about: str, **more: Any) -> Any:
    return typer.Option(envvar=f"FANIN_{name}", help=about, **more)


def _port(name: str, about: str) -> Any:
    return _option(name, about, metavar="PORT", min=0, max=65535)


def _size(name: str, about: str) -> Any:
    return _option(name, about, metavar="SIZE")


def _seconds(name: str, about: str) -> Any:
    return _option(name, about, metavar="SECONDS", min=0.1, max=_MAX_SECONDS)


def _list(name: str, about: str) -> Any:
    return _option(name, f"{about} Separate them with commas.", metavar="LIST")


def serve(
    host: Annotated[str, _option("HOST", "The address to listen on.")] = Settings.host,
    port: Annotated[int, _port("PORT", "For REST. 0 takes any free port.")] = Settings.port,
    flight_port: Annotated[int | None, _port("FLIGHT_PORT", f"For Flight. By default {DEFAULT_FLIGHT_PORT}.")] = None,
    allowed_hosts: Annotated[list[str] | None, _list("ALLOWED_HOSTS", "Other names that it answers to.")] = None,
    allowed_origins: Annotated[list[str] | None, _list("ALLOWED_ORIGINS", "Sites whose pages may call it.")] = None,
    device: Device = Settings.device,
    data_dir: Annotated[Path | None, _option("DATA_DIR", "Keep named graphs here, durably.")] = None,
    memory_limit: Annotated[str | None, _size("MEMORY_LIMIT", "For graphs, fields and workspace, such as 8GB.")] = None,
    queue_limit: Annotated[str | None, _size("QUEUE_LIMIT", "For bodies and replies in flight; then 429.")] = None,
    body_limit: Annotated[str | None, _size("BODY_LIMIT", "The largest request body.")] = None,
    unnamed_ttl: Annotated[float, _seconds("UNNAMED_TTL", "For a silent client's graphs.")] = Settings.unnamed_ttl,
    idle_timeout: Annotated[float, _seconds("IDLE_TIMEOUT", "For a stalled transfer.")] = Settings.idle_timeout,
    drain_timeout: Annotated[float, _seconds("DRAIN_TIMEOUT", "For requests at shutdown.")] = Settings.drain_timeout,
    workers: Annotated[
        int, _option("WORKERS", "Start this many, for distributed graphs.", metavar="N", min=0)
    ] = Settings.workers,
    coordinator: Annotated[
        str | None, _option("COORDINATOR", "Let workers join here. Keep it on a private network.", metavar="HOST:PORT")
    ] = None,
    worker_timeout: Annotated[float, _seconds("WORKER_TIMEOUT", "For a silent worker.")] = Settings.worker_timeout,
    adaptive: Annotated[bool, _option("ADAPTIVE", "Keep other orders of edges that are walked often.")] = True,
    tls_cert: Annotated[Path | None, _option("TLS_CERT", "A PEM certificate chain, for both ports.")] = None,
    tls_key: Annotated[Path | None, _option("TLS_KEY", "Its private key.")] = None,
    log_level: Annotated[Level, _option("LOG_LEVEL", "info logs every request.")] = Level.info,
    follow: Annotated[str | None, _option("FOLLOW", "Be a read-only replica of this service.", metavar="URL")] = None,
) -> None:
    """Run the service, over REST and Arrow Flight.

    Ctrl-C or SIGTERM drains and stops it. FANIN_API_KEY and FANIN_READ_API_KEY turn on authentication.
    """
    settings = Settings(
        host=host,
        port=port,
        flight_port=flight_port,
        allowed_hosts=_items(allowed_hosts),
        allowed_origins=_items(allowed_origins),
        device=device,
        data_dir=data_dir,
        memory_limit=None if memory_limit is None else parse_size(memory_limit, "--memory-limit"),
        queue_limit=None if queue_limit is None else parse_size(queue_limit, "--queue-limit"),
        body_limit=None if body_limit is None else parse_size(body_limit, "--body-limit"),
        unnamed_ttl=unnamed_ttl,
        idle_timeout=idle_timeout,
        drain_timeout=drain_timeout,
        workers=workers,
        coordinator=coordinator,
        worker_timeout=worker_timeout,
        adaptive=adaptive,
        tls_cert=tls_cert,
        tls_key=tls_key,
        log_level=log_level,
        api_key=_secret("FANIN_API_KEY"),
        read_api_key=_secret("FANIN_READ_API_KEY"),
        follow=follow or None,
        follow_api_key=_secret("FANIN_FOLLOW_API_KEY"),
    )
    # gRPC reads these as it loads. It would log plain text, and stop its threads whenever the compiler is started.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # so would torch, of every worker that comes or goes
    # Arrow's own allocator keeps more and more freed pages as Flight's threads come and go. glibc's can be trimmed.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    from fanin_service.api import serve

    _keep_to_cpu_quota()
    # Everything is closed by now, and Python's own exit would wait for a kernel that outlasted the drain.
    os._exit(serve.serve(settings))


def worker(
    coordinator: Annotated[str, _option("COORDINATOR", "The service's --coordinator.", metavar="HOST:PORT")],
    device: Device = Settings.device,
    memory_limit: Annotated[str | None, _size("MEMORY_LIMIT", "For shards and workspace, such as 8GB.")] = None,
    log_level: Annotated[Level, _option("LOG_LEVEL", "info logs joining and leaving.")] = Level.info,
) -> None:
    """Join a service as one more device.

    It waits for the service, and joins again after any fault.
    """
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))  # it holds nothing that the service lacks
    from fanin_service.distributed.lobby import Address
    from fanin_service.distributed.worker import work
    from fanin_service.engine import target_named
    from fanin_service.logs import JsonLines

    _keep_to_cpu_quota()
    limit = None if memory_limit is None else parse_size(memory_limit, "--memory-limit")
    with contextlib.closing(JsonLines.install(log_level)):
        work(Address.parse(coordinator), target_named(device), limit)


def _keep_to_cpu_quota() -> None:
    """Torch and Arrow count the host's cores. Under a quota, so many threads would only be throttled together."""
    import pyarrow
    import torch

    from fanin_kernels import cgroups

    if not any(map(os.environ.get, ("OMP_NUM_THREADS", "MKL_NUM_THREADS"))):
        cores = cgroups.cores()
        if cores < torch.get_num_threads():
            torch.set_num_threads(cores)
        pyarrow.set_cpu_count(min(cores, pyarrow.cpu_count()))


def _items(lists: list[str] | None) -> tuple[str, ...]:
    return tuple(" ".join(lists or ()).replace(",", " ").split())


def _secret(variable: str) -> str | None:
    """Never a flag, which every user of the machine could read."""
    if not (path := os.environ.get(f"{variable}_FILE")):
        return os.environ[variable].strip() if os.environ.get(variable) else None
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError as error:
        raise InvalidArgument(f"cannot read {variable}_FILE, {path}: {error.strerror}") from None
