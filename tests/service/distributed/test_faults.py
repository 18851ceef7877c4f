"""Workers that die, freeze, join and leave, under a real service."""

import contextlib
import dataclasses
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fanin
from fanin import Unavailable, ops
from fanin.graphs.partitions import directory
from fanin_kernels.targets.cpu import CpuTarget
from fanin_service.api.server import admission
from fanin_service.distributed import cluster, lobby
from fanin_service.distributed.lobby import Address
from fanin_service.distributed.worker import _join
from fanin_service.engine import Engine
from tests.support import comparisons
from tests.support.machine import ROOT
from tests.support.rigged import Rig
from tests.support.waiting import metrics, wait_until

NODES = 3000
EDGES = tuple(np.random.default_rng(0).integers(NODES, size=(2, 5 * NODES)))
X = np.random.default_rng(1).integers(9, size=(NODES, 32)).astype(np.float32)  # whole numbers add up exactly
EXPECTED = np.zeros_like(X)
np.add.at(EXPECTED, EDGES[1], X[EDGES[0]])


@pytest.fixture
def join():
    """Starts `fanin worker`, from a module that runs the command line."""
    pytest.importorskip("typer")
    with contextlib.ExitStack() as stack:

        def start_worker(client, module="fanin_service", **environment):
            info = client.info()
            command = [sys.executable, "-m", module, "worker", "--coordinator", info["coordinator"], "--device", "cpu"]
            worker = stack.enter_context(subprocess.Popen(command, cwd=ROOT, env=os.environ | environment))
            stack.callback(worker.kill)
            wait_until(lambda: worker.pid in pids(client))
            return worker

        yield start_worker


def pids(client):
    return [worker["pid"] for worker in client.info()["workers"]]


def distributed(client, parts):
    g = client.create_graph(EDGES, num_nodes=NODES, name="shared")
    g.ndata["x"] = X
    g.distribute(g.partition(parts))
    return g


def total(g, field="x"):
    return ops.copy_u_sum(g, g.ndata[field]).numpy()


def total_once_mended(g):
    found = []

    def answers():
        with contextlib.suppress(Unavailable):
            found.append(total(g))
        return found

    wait_until(answers)
    return found[0]


def listening_addresses(pid):
    sockets = {os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir() if path.exists()}
    tables = [line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()[1:]]
    return {row[1].partition(":")[0] for row in tables if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_fault_in_mid_request_gives_unavailable_and_mends_itself(start, join, tmp_path, fault):
    service, rig = start("--workers", 2, "--worker-timeout", 4), Rig(tmp_path)
    client = fanin.connect(service.url)
    wait_until(lambda: len(pids(client)) == 2)
    victim = pids(client)[0]
    join(client, "tests.support.rigged", RIG=str(tmp_path))  # it holds the request open, inside a kernel
    g, beside = distributed(client, 3), client.create_graph(EDGES, num_nodes=NODES)
    g.ndata["kept"], beside.ndata["x"] = g.ndata["x"] * 2, X

    rig.set("stall")
    with ThreadPoolExecutor(1) as caller:
        request = caller.submit(g.ndata.update, lost=ops.copy_u_sum(g, g.ndata["x"]))
        rig.wait_until_stalled()
        os.kill(victim, fault)
        assert_array_equal(total(beside), EXPECTED)
        with pytest.raises(
            Unavailable, match=f"process {victim} .*{'ended' if fault == signal.SIGKILL else 'no sign'}"
        ):
            request.result()
    rig.clear("stall")

    assert_array_equal(total(beside), EXPECTED)
    assert_array_equal(total_once_mended(g), EXPECTED)
    assert_array_equal(total(g, "kept"), 2 * EXPECTED)
    assert "lost" not in g.ndata
    wait_until(lambda: len(pids(client)) == 3)
    assert victim not in pids(client) and metrics(service.url)["fanin_worker_faults_total"] >= 1


def test_the_group_follows_workers_that_come_and_go(join, monkeypatch):
    monkeypatch.setattr(cluster, "_START_SECONDS", 3)
    with fanin.Client(Engine.on_device("cpu", coordinator="127.0.0.1:0", worker_timeout=4)) as client:
        first = join(client)
        g = distributed(client, 2)
        assert len(g.info()["worker_bytes"]) == 1

        second = join(client)
        wait_until(lambda: len(sizes := g.info()["worker_bytes"]) == 2 and all(sizes))
        assert_array_equal(total(g), EXPECTED)

        first.terminate()
        assert first.wait() == 0
        assert_array_equal(total_once_mended(g), EXPECTED)
        assert pids(client) == [second.pid]

        second.kill()
        wait_until(lambda: not pids(client))
        with pytest.raises(Unavailable, match="0 are there"):
            total(g)
        g.undistribute()
        assert_array_equal(total(g), EXPECTED)


def test_closing_ends_the_thread_of_a_group_that_never_formed():
    """Left to wake while Python exits, it aborts the process."""
    engine, before = Engine.on_device("cpu", workers=1), set(threading.enumerate())
    with fanin.Client(engine) as client:
        wait_until(lambda: pids(client))
        os.kill(pids(client)[0], signal.SIGSTOP)
        engine.cluster.resume(1)
        wait_until(lambda: engine.cluster.generation)
        time.sleep(0.5)  # nothing shows that torch has begun to wait

    assert "fanin-group" not in {thread.name for thread in set(threading.enumerate()) - before}


def test_a_worker_that_is_replaced_before_it_is_missed_is_not_waited_for(join):
    with fanin.Client(Engine.on_device("cpu", coordinator="127.0.0.1:0", worker_timeout=600)) as client:
        first = join(client)
        g = distributed(client, 1)

        first.kill()
        time.sleep(cluster._QUIET_SECONDS)
        join(client)

        wait_until(lambda: first.pid not in pids(client) and any(g.info()["worker_bytes"]))
        assert_array_equal(total(g), EXPECTED)


def test_a_worker_that_freezes_while_it_starts_again_is_replaced():
    with fanin.Client(engine := Engine.on_device("cpu", workers=1)) as client:
        g, (worker,) = distributed(client, 1), engine.cluster._local
        first = worker._process
        first.kill()
        wait_until(lambda: worker._process is not first)
        (second := worker._process).send_signal(signal.SIGSTOP)

        worker.seen -= 3600

        wait_until(lambda: second.poll() is not None)
        assert_array_equal(total_once_mended(g), EXPECTED)


def test_requests_that_wait_for_workers_leave_room_for_others(monkeypatch):
    assert cluster._MAX_WAITING < admission.MAX_REQUESTS
    monkeypatch.setattr(cluster, "_MAX_WAITING", 1)
    with ThreadPoolExecutor(2) as callers, fanin.Client(Engine.on_device("cpu", coordinator="127.0.0.1:0")) as client:
        g = client.create_graph(([0], [1]))

        requests = [callers.submit(g.distribute, [0]) for _ in range(2)]

        with pytest.raises(fanin.ResourceExhausted, match="the workers are busy"):
            next(as_completed(requests)).result()


def test_a_mistyped_coordinator_is_named():
    with pytest.raises(fanin.InvalidArgument, match="pass HOST:PORT"):
        Address.parse("10.0..1:8816")


def test_a_worker_outlasts_a_coordinator_that_freezes_and_is_replaced_as_it_joins(monkeypatch, caplog):
    monkeypatch.setattr(lobby, "_STORE_TIMEOUT", timedelta(seconds=1))
    with ThreadPoolExecutor(1) as joiner:
        with socket.create_server(("127.0.0.1", 0)) as frozen:
            address = Address(*frozen.getsockname())
            joining = joiner.submit(_join, address, CpuTarget(), None)
            with frozen.accept()[0], frozen.accept()[0] as store:  # the first only asks whether it listens
                store.recv(1)
                frozen.close()
        wait_until(lambda: joining.done() or "waiting for the coordinator" in caplog.text)

        successor = lobby.Lobby(address)
        joining.result()

    assert [who.pid for who in successor.arrivals().values()] == [os.getpid()]


def test_a_port_that_is_no_coordinators_is_named(monkeypatch, url):
    monkeypatch.setattr(lobby, "_STORE_TIMEOUT", timedelta(seconds=0.1))

    with pytest.raises(Unavailable, match="not REST's"):
        _join(Address.parse(url.removeprefix("http://")), CpuTarget(), None)


def test_a_load_outlasts_a_fault_at_its_last_part(start, one_device, tmp_path):
    whole = one_device.create_graph(EDGES, num_nodes=NODES)
    whole.ndata["x"] = X
    whole.partition(2).save(tmp_path)
    client = fanin.connect(start("--workers", 1, "--worker-timeout", 4).url)
    first, last = directory.read(tmp_path, "shared", replace=False)
    client.send(first)
    (victim,) = pids(client)

    os.kill(victim, signal.SIGSTOP)
    client.send(last)

    assert_array_equal(total(client.graph("shared")), EXPECTED)
    assert victim not in pids(client)
    with pytest.raises(fanin.Conflict, match="after its load had ended"):
        client.send(dataclasses.replace(last, replace=True))


def test_a_distributed_graph_survives_a_killed_service(start, tmp_path):
    service = start("--workers", 2, "--data-dir", tmp_path)
    g = distributed(client := fanin.connect(service.url), 2)
    g.ndata["h"] = ops.copy_u_sum(g, g.ndata["x"])
    g.add_edges([0, 0], [1, 2])
    g.remove_edges([g.num_edges() - 1, 0])
    g.add_edges(EDGES[0][:1], EDGES[1][:1])
    workers, before = pids(client), total(g, "h")
    assert set.union(*map(listening_addresses, workers), listening_addresses(service.process.pid)) <= LOOPBACK

    service.process.kill()
    service.process.wait()
    wait_until(lambda: not any(map(is_running, workers)))

    with fanin.connect(data_dir=tmp_path, device="cpu") as alone, pytest.raises(Unavailable, match="needs workers"):
        assert_array_equal(alone.graph("shared").ndata["h"].numpy(), EXPECTED)
        total(alone.graph("shared"))
    g = fanin.connect(start("--workers", 2, "--data-dir", tmp_path).url).graph("shared")
    assert g.is_distributed
    assert_array_equal(total(g, "h"), before)


LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F"}


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def test_workers_whose_device_is_not_the_host(join, one_device):
    """The CUDA kernels under the emulator, whose tensors refuse to mix with the host's. The coordinator has one too."""
    from tests.support import emulator

    with fanin.Client(Engine(emulator.shared_gpu(), coordinator="127.0.0.1:0", worker_timeout=60)) as client:
        for _ in range(2):
            join(client, "tests.support.emulated")
        edges = comparisons.social_edges(np.random.default_rng(0), users=50)[0]["user", "follows", "user"]
        g, whole = (each.create_graph(edges, num_nodes=50) for each in (client, one_device))
        g.distribute(g.partition(2))

        for compute in (comparisons.winners, comparisons.softmax, comparisons.deployed_model):
            comparisons.assert_same(compute, g, whole)
        g.undistribute()
        comparisons.assert_same(comparisons.deployed_model, g, whole)
