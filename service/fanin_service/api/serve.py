"""A service's life: it opens its store and both ports, serves, and drains."""

import asyncio
import contextlib
import functools
import gc
import ipaddress
import logging
import os
import signal
import socket
import ssl
import sys
import threading
import time
from collections.abc import Iterator

import anyio.to_thread
import grpc
import uvicorn
import uvloop

import fanin
from fanin.errors import InvalidArgument, Unavailable
from fanin_kernels import host_memory
from fanin_kernels.targets.target import Target
from fanin_service.api.app import create_app
from fanin_service.api.flight.service import create_server
from fanin_service.api.routes.quick import Shortcut
from fanin_service.api.server import allocator
from fanin_service.api.server.admission import MAX_REQUESTS, Admission
from fanin_service.api.server.auth import Keys
from fanin_service.api.server.connections import BoundedConnection
from fanin_service.api.server.gate import Gate
from fanin_service.api.server.health import Health
from fanin_service.api.server.metrics import Metrics
from fanin_service.api.server.origins import Origins
from fanin_service.engine import Engine, target_named
from fanin_service.logs import JsonLines
from fanin_service.replication import follower
from fanin_service.runtime.plan_cache import plans
from fanin_service.runtime.scheduler import Scheduler
from fanin_service.settings import BANNER, DEFAULT_FLIGHT_PORT, Settings

DEVICE_FAILED = 3  # the exit status
GPU_SHARE, HOST_SHARE = 0.85, 0.6  # of the free memory, for the default limit
_KEEP_ALIVE_SECONDS = 75  # longer than proxies keep idle connections, so that it is they who close them
_CHORE_SECONDS = 5
_UNREADY_SECONDS = 3  # between a fault and the exit, for a balancer to see it
_log = logging.getLogger("fanin")


def serve(settings: Settings, target: Target | None = None) -> int:
    """Serve until SIGTERM or SIGINT, or until the device fails. Returns the exit status."""
    allocator.tune()
    sys.setswitchinterval(0.001)  # the event loop waits this long for each busy thread, many times a request
    with contextlib.closing(JsonLines.install(settings.log_level)):
        _check_certificate(settings)
        target = target or target_named(settings.device)
        limit = settings.memory_limit or _default_memory_limit(target)
        host_memory.limit_pool(limit // 4)
        plans.fit_to(limit)
        target.limit_memory(limit)
        engine = Engine(
            target,
            data_dir=settings.data_dir,
            memory_limit=limit,
            scheduler=Scheduler(target),
            unnamed_ttl=settings.unnamed_ttl,
            adaptive=settings.adaptive,
            workers=settings.workers,
            coordinator=settings.coordinator,
            worker_timeout=settings.worker_timeout,
        )
        with contextlib.closing(engine):
            service = _Service(settings, engine, limit)
            service.health.try_device()
            # `run` would then wait for every request's thread, even one whose kernel never ends.
            uvloop.new_event_loop().run_until_complete(service.run())
        return DEVICE_FAILED if service.health.fault else 0


class _Service:
    def __init__(self, settings: Settings, engine: Engine, memory_limit: int) -> None:
        self._settings, self._engine, self.health = settings, engine, Health(engine.target)
        admission = Admission(settings.queue_limit or min(max(memory_limit // 4, 2**26), 2**32))
        metrics, keys = Metrics(engine, admission, self.health), Keys(settings.api_key, settings.read_api_key)
        self._on_loopback = _is_loopback(settings.host)
        self._origins = Origins(settings, self._on_loopback)
        self._gate = Gate(
            Shortcut(create_app(engine, self.health, metrics, keys.required)),
            keys,
            self._origins,
            admission,
            self.health,
            metrics,
            settings.body_limit or min(max(2 * memory_limit, 2**28), 2**34),
            settings.idle_timeout,
            settings.follow,
        )
        self._stopping = threading.Event()
        self._host = f"[{settings.host}]" if ":" in settings.host else settings.host

    async def run(self) -> None:
        settings, stop = self._settings, asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        anyio.to_thread.current_default_thread_limiter().total_tokens = 2 * MAX_REQUESTS  # admission is the limit
        with self._listen() as listener:
            flight, rest = create_server(self._gate), _Rest(self._rest_config())
            ports = listener.getsockname()[1], self._bind_flight(flight)
            if settings.follow:
                self._become_replica(settings.follow, f"{socket.gethostname()}:{ports[0]}")
            if not self._gate.keys.required and not self._on_loopback:
                _log.warning("anyone who can reach %s can read and write; set FANIN_API_KEY", settings.host)
            await flight.start()
            serving = asyncio.create_task(rest.serve([listener]))
            serving.add_done_callback(lambda _: stop.set())
            threading.Thread(target=self._do_chores, args=ports, name="fanin-chores", daemon=True).start()
            await self._until(stop)

            _log.info("draining")
            self._stopping.set()
            self._gate.drain()
            rest.should_exit = True
            await asyncio.gather(serving, flight.stop(settings.drain_timeout))

    def _become_replica(self, url: str, name: str) -> None:
        key = self._settings.follow_api_key or self._settings.read_api_key or self._settings.api_key or ""
        connect = functools.partial(fanin.connect, url, api_key=key)
        primary, patient = connect(timeout=follower.TIMEOUT_SECONDS, retries=0), connect(timeout=follower.COPY_SECONDS)
        self.health.follower = self._engine.follow(name, primary, patient)

    async def _until(self, stop: asyncio.Event) -> None:
        while not stop.is_set() and not self.health.fault:
            await asyncio.sleep(0.1)
        if self.health.fault:
            await asyncio.sleep(_UNREADY_SECONDS)

    def _do_chores(self, rest_port: int, flight_port: int) -> None:
        try:
            self._engine.warm()
        except Exception:
            _log.exception("the stored graphs were not all loaded")
        gc.freeze()  # a full collection would walk all of torch's objects, and stall every request meanwhile
        self.health.loading = False
        if following := self._engine.follower:
            threading.Thread(target=following.run, args=[self._stopping], name="fanin-follow", daemon=True).start()
            following.has_tried.wait()
        rest, flight = ("https", "grpc+tls") if self._settings.tls_cert else ("http", "grpc")
        addresses = f"{rest}://{self._host}:{rest_port} and {flight}://{self._host}:{flight_port}"
        joining = f"; workers join at {cluster.address}" if (cluster := self._engine.cluster) else ""
        with contextlib.suppress(OSError):
            print(f"{BANNER} {addresses} ({self._engine.target.describe()}){joining}", flush=True)
        while not self.health.draining:
            time.sleep(min(_CHORE_SECONDS, self._settings.unnamed_ttl / 4))
            try:
                self._engine.moves.uploads.expire()
                self._engine.snapshots.expire()
                if expired := self._engine.catalog.expire():
                    _log.info("%d unnamed graphs expired", expired)
            except Exception:
                _log.exception("unnamed graphs could not be expired")
            self._engine.catalog.seal_journals()
            self.health.check_device()
            allocator.release_free_pages()

    def _rest_config(self) -> uvicorn.Config:
        return uvicorn.Config(
            self._origins.with_cors(self._gate),
            interface="asgi3",
            http=BoundedConnection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=self._settings.drain_timeout,  # type: ignore[arg-type]
            ssl_certfile=self._settings.tls_cert,
            ssl_keyfile=self._settings.tls_key,
        )

    def _listen(self) -> socket.socket:
        host, port = self._settings.host, self._settings.port
        try:
            return socket.create_server((host, port), family=_family(host))
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise Unavailable(f"cannot listen on {self._host}:{port}: {cause}; check --host and --port") from None

    def _bind_flight(self, server: grpc.aio.Server) -> int:
        cert, key, chosen = self._settings.tls_cert, self._settings.tls_key, self._settings.flight_port
        secret = grpc.ssl_server_credentials([(key.read_bytes(), cert.read_bytes())]) if cert and key else None
        by_default = [DEFAULT_FLIGHT_PORT, 0] if self._settings.port else [0]  # 0 is any free one
        ports = by_default if chosen is None else [chosen]
        for port in ports:
            address = f"{self._host}:{port}"
            with contextlib.suppress(RuntimeError):
                bound = server.add_secure_port(address, secret) if secret else server.add_insecure_port(address)
                if port != ports[0]:
                    _log.warning("port %d is taken, so Flight is on %d; choose one with --flight-port", ports[0], bound)
                return int(bound)
        raise Unavailable(f"cannot listen on {self._host}:{ports[0]} for Flight; choose another --flight-port")


class _Rest(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the service handles them, for both ports


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def _is_loopback(host: str) -> bool:
    """Of the address that listening on `host` binds."""
    try:
        return ipaddress.ip_address(socket.getaddrinfo(host, None, _family(host))[0][4][0]).is_loopback
    except (OSError, ValueError):
        return False  # every address, or one that listening will report


def _check_certificate(settings: Settings) -> None:
    if settings.tls_cert:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        except OSError as error:
            raise InvalidArgument(
                f"cannot use {settings.tls_cert} and {settings.tls_key} for TLS: {error.strerror}; "
                "pass a PEM certificate and its unencrypted key"
            ) from None


def _default_memory_limit(target: Target) -> int:
    return int((GPU_SHARE if target.card else HOST_SHARE) * target.available())
