"""A worker's life: it joins, serves in one group, and then starts again as a new program.

A thread that waits on a frozen peer cannot be called back, and a failed CUDA context cannot be mended. Starting again
ends both, and keeps the process id that a supervisor knows.
"""

import contextlib
import ipaddress
import logging
import os
import socket
import sys
import threading
import time
from typing import NoReturn

import torch

from fanin.errors import Unavailable
from fanin.version import __version__
from fanin_kernels import host_memory
from fanin_kernels.targets.target import Target
from fanin_kernels.toolchain import extension
from fanin_service.distributed import lobby
from fanin_service.distributed.links import COORDINATOR, Link, gloo_group
from fanin_service.distributed.lobby import PULSE_SECONDS, Address, Introduction, Seat, Ticket
from fanin_service.distributed.mesh import Mesh
from fanin_service.distributed.orders import Orders
from fanin_service.runtime.plan_cache import plans

_DIAL_SECONDS = 0.5
_JOIN_ATTEMPTS = 2
_log = logging.getLogger("fanin")


def work(coordinator: Address, target: Target, memory_limit: int | None, token: str | None = None) -> NoReturn:
    """Serves until it is stopped. A coordinator that is not there yet, or has gone, is waited for."""
    environment = dict(os.environ)  # without what is set for one group
    extension.load_all()  # so that a missing compiler is found before the others depend on this worker
    if memory_limit:
        host_memory.limit_pool(memory_limit // 4)
        plans.fit_to(memory_limit)
        target.limit_memory(memory_limit)
    address, ticket = _join(coordinator, target, token)
    _log.info("joined %s with %s", coordinator, target.describe())

    serving = None
    with contextlib.suppress(RuntimeError):  # the coordinator has gone
        while ticket.pulse() and (serving is None or serving.is_alive()):
            if serving is None and (seat := ticket.seat()):
                serving = threading.Thread(target=_serve, args=(address, seat, target, memory_limit), daemon=True)
                serving.start()
            time.sleep(PULSE_SECONDS)
    _start_again(environment)


def _join(coordinator: Address, target: Target, token: str | None) -> tuple[Address, Ticket]:
    """A coordinator that ends meanwhile looks like a port that is none, so one failure is not yet a mistake."""
    gpu = str(torch.cuda.get_device_properties(target.device).uuid) if target.device.type == "cuda" else None
    for _ in range(_JOIN_ATTEMPTS):
        address = _dial(coordinator)
        who = Introduction(__version__, socket.gethostname(), os.getpid(), str(target.device), gpu, address.host, token)
        try:
            return address, Ticket(address, who)
        except RuntimeError:
            _log.warning("%s did not answer as a coordinator", coordinator)
    raise Unavailable(
        f"{coordinator} does not answer as a coordinator; pass the port of the service's --coordinator, not REST's"
    )


def _serve(address: Address, seat: Seat, target: Target, memory_limit: int | None) -> None:
    try:
        store, host = lobby.connect(address), _own_address(address._replace(host=seat.coordinator))
        if ipaddress.ip_address(host).is_loopback:
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        # By default torch aborts the process when a peer is lost, and then it could not join again.
        os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0")
        if target.device.type == "cuda":
            torch.cuda.set_device(target.device)
        group = gloo_group(store, f"{seat.generation}/orders", seat.rank + 1, seat.size + 1, host, seat.patience)
        orders = Orders(Link(group, COORDINATOR), Mesh(store, seat, host, target), memory_limit)
        _log.info("serving as worker %d of %d", seat.rank, seat.size)
        while True:
            orders.take_next()
    except Exception as error:
        _log.warning("leaving the group: %s: %s", type(error).__name__, str(error).partition("\n")[0][:300])


def _dial(coordinator: Address) -> Address:
    """Its IP address, once it listens."""
    reported = None
    while True:
        try:
            with socket.create_connection(coordinator, timeout=10) as probe:
                return Address(*probe.getpeername()[:2])
        except OSError as error:
            if (problem := error.strerror or str(error)) != reported:
                _log.warning("waiting for the coordinator at %s: %s", coordinator, reported := problem)
            time.sleep(_DIAL_SECONDS)


def _own_address(coordinator: Address) -> str:
    """That of the interface which leads to the coordinator. Nothing is sent."""
    with socket.socket(coordinator.family, socket.SOCK_DGRAM) as route:
        route.connect(coordinator)
        return str(route.getsockname()[0])


def _start_again(environment: dict[str, str]) -> NoReturn:
    logging.shutdown()
    for name in os.listdir("/dev/fd"):  # torch's sockets would stay open, and the others would wait on them
        with contextlib.suppress(OSError):
            os.set_inheritable(int(name), int(name) <= 2)
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
