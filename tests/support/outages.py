"""Kills a primary or its replica, or cuts their link, under writes: `python -m tests.support.outages 50 --namespaces`.

With --namespaces, which needs root and `ip`, each has a network namespace, and a cut drops packets silently.
"""

import argparse
import contextlib
import itertools
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import fanin
from fanin.protocol import commands
from fanin_service.cli.process import ServiceProcess
from tests.support import ledger
from tests.support.waiting import wait_until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Loopback:
    """The replica reaches the primary through a relay, which a cut closes."""

    def __init__(self):
        self.hosts, self.prefixes = ["127.0.0.1"] * 2, [[], []]
        self.ports, self.is_cut, self._open = [free_port(), free_port()], False, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.link = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, is_cut):
        self.is_cut = is_cut
        for each in list(self._open) if is_cut else ():
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut(True)
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, near):
        def pump(source, sink):
            with contextlib.suppress(OSError):
                while not self.is_cut and (data := source.recv(2**16)):
                    sink.sendall(data)
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

        with near, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.ports[0])) as far:
            for each in (near, far):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._open.append(each)
            (back := threading.Thread(target=pump, args=[far, near], daemon=True)).start()
            pump(near, far)
            back.join()


class Namespaces:
    """Each has a link to this process, and they have a third between them."""

    def __init__(self):
        self._names = first, second = [f"fanin{os.getpid()}{x}" for x in "ab"]
        self.hosts, self.ports, self.link = ["198.18.0.2", "198.18.1.2"], [8000] * 2, "http://198.18.2.1:8000"
        self.prefixes = [["ip", "netns", "exec", name] for name in self._names]
        for i, name in enumerate(self._names):
            self._ip(f"netns add {name}", f"link add {name} type veth peer name outer netns {name}")
            self._ip(f"addr add 198.18.{i}.1/24 dev {name}", f"link set {name} up")
            self._ip(f"-n {name} addr add 198.18.{i}.2/24 dev outer", f"-n {name} link set outer up")
        self._ip(f"-n {first} link add inner type veth peer name inner netns {second}")
        for i, name in enumerate(self._names):
            self._ip(f"-n {name} addr add 198.18.2.{i + 1}/24 dev inner", f"-n {name} link set inner up")

    def cut(self, is_cut):
        self._ip(f"-n {self._names[0]} link set inner {'down' if is_cut else 'up'}")

    def close(self):
        self._ip(*(f"netns delete {name}" for name in self._names))

    def _ip(self, *lines):
        for line in lines:
            subprocess.run(["ip", *line.split()], check=True)


def run(folder, network, faults, seed=0):
    chance, stop = random.Random(seed), threading.Event()
    urls = [f"http://{host}:{port}" for host, port in zip(network.hosts, network.ports, strict=True)]
    acknowledged, replies = {}, set()

    def start(i):
        options = ["--host", "0.0.0.0" if network.prefixes[i] else "127.0.0.1", "--port", network.ports[i]]
        options += ["--data-dir", folder / str(i), "--log-level", "error", *["--follow", network.link] * i]
        return ServiceProcess(*options, command=[*network.prefixes[i], sys.executable, "-m", "fanin_service"])

    def persist(work):
        while not stop.is_set():
            try:
                work()
            except (fanin.Unavailable, fanin.NotFound):
                time.sleep(0.02)

    def writer(name):
        g, counter = primary.graph("ledger"), itertools.count(1)

        def write():
            amount = next(counter)
            acknowledged[key] = ledger.record(g, key := f"{name}-{amount}", amount)

        return write

    def operate():
        """The other kinds of write."""
        time.sleep(0.2)
        g, kind = primary.graph("ledger"), random.randrange(4)
        if kind == 3:
            primary.create_graph(np.random.default_rng().integers(99, size=(2, 9)), name="other", replace=True)
        else:
            [lambda: ledger.deploy(g), g.compact, lambda: g.nodes["bank"].data.update(x=np.ones(1))][kind]()

    def read():
        reply = replica.send(commands.RunProgram(commands.GraphRef("ledger"), "sums", ["bank"]))
        replies.add((reply["graph_version"], reply["out"]["pays"].item(), reply["out"]["owes"].item()))
        time.sleep(0.002)

    services, kinds = [start(0)], []
    try:
        primary, replica = (fanin.connect(url, retries=0) for url in urls)
        ledger.create(primary)
        services.append(start(1))
        with ThreadPoolExecutor(4) as pool:
            running = [pool.submit(persist, work) for work in (writer("a"), writer("b"), operate, read)]
            try:
                for _ in range(faults):
                    known = len(acknowledged)
                    wait_until(lambda known=known: len(acknowledged) > known or any(x.done() for x in running))
                    time.sleep(chance.uniform(0, 1))
                    kinds = kinds or chance.sample(range(3), 3)
                    if (kind := kinds.pop()) == 2:
                        network.cut(True), time.sleep(chance.choice([0.2, 1, 6])), network.cut(False)
                    else:
                        services[kind].process.kill(), services[kind].stop()
                        services[kind] = start(kind)
            finally:
                stop.set()
            for each in running:
                each.result()
        g = primary.graph("ledger")
        wait_until(lambda: states(replica) == states(primary))
        assert acknowledged.keys() <= ledger.accounts(g) == ledger.accounts(replica.graph("ledger"))
        _check_replies(g, acknowledged, replies)
    finally:
        for each in services:
            each.process.kill(), each.stop()
    return len(acknowledged), len(replies)


def states(client):
    """Every graph's description, less what depends on where it lies."""
    return [x | {"bytes": 0, "device": ""} for x in client.send(commands.ListGraphs())["graphs"]]


def _check_replies(g, acknowledged, replies):
    """Each must be the sum of the primary's first so many transactions, and of all that its version acknowledged."""
    sums = g.edges["pays"].data["amount"].numpy().cumsum().tolist()
    places = {key: i for i, key in enumerate(g.keys["account"])}
    count_at = {total: i for i, total in enumerate(sums)}
    versions, counts = np.array(sorted((version, places[key]) for key, version in acknowledged.items())).T
    assert len({version for version, *_ in replies}) == len(replies) > 0
    for version, pays, owes in replies:
        at = versions.searchsorted(version, "right")
        assert pays == -owes and version <= g.version
        assert (counts[at - 1] if at else 0) <= count_at[pays] < (counts[at] if at < len(counts) else len(sums))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", type=int)
    parser.add_argument("--namespaces", action="store_true")
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.closing(Namespaces() if args.namespaces else Loopback()) as chosen,
    ):
        figures = run(Path(scratch), chosen, args.faults, seed=1)
    print(
        "{:,} transactions acknowledged and none lost; the replica's {:,} states were all the primary's".format(
            *figures
        )
    )
