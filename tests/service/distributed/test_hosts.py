"""A service and its workers, each in a network namespace of its own, joined by a bridge."""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys

import numpy as np
import pytest

import fanin
from fanin_service.cli.process import ServiceProcess
from tests.support import comparisons
from tests.support.machine import ROOT
from tests.support.waiting import wait_until

FANIN = [sys.executable, "-m", "fanin_service"]


def ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


@pytest.fixture
def hosts():
    """The first has the bridge, and the address 10.77.0.1."""
    pytest.importorskip("fastapi")
    names = [f"fanin-{secrets.token_hex(4)}" for _ in range(3)]
    if not shutil.which("ip") or subprocess.call(["ip", "netns", "add", names[0]], stderr=subprocess.DEVNULL):
        pytest.skip("making network namespaces needs root and iproute2")
    try:
        for step in ("link set lo up", "link add hub type bridge", "addr add 10.77.0.1/24 dev hub", "link set hub up"):
            ip(f"-n {names[0]} {step}")
        for number, name in enumerate(names[1:], 2):
            ip(f"netns add {name}")
            ip(f"-n {names[0]} link add to{number} type veth peer name wire netns {name}")
            ip(f"-n {names[0]} link set to{number} master hub up")
            for step in ("link set lo up", f"addr add 10.77.0.{number}/24 dev wire", "link set wire up"):
                ip(f"-n {name} {step}")
        yield names
    finally:
        for name in names:
            subprocess.call(["ip", "netns", "delete", name])


def test_workers_on_other_hosts_answer_and_outlast_a_cut_cable(hosts):
    options = "--workers", 1, "--coordinator", "0.0.0.0:8816", "--worker-timeout", 4, "--log-level", "error"
    with contextlib.ExitStack() as stack:
        service = stack.enter_context(ServiceProcess(*options, command=["ip", "netns", "exec", hosts[0], *FANIN]))
        for host in hosts[1:]:
            command = ["ip", "netns", "exec", host, *FANIN, "worker", "--coordinator", "10.77.0.1:8816"]
            stack.callback(stack.enter_context(subprocess.Popen([*command, "--device", "cpu"])).kill)

        caller = ["ip", "netns", "exec", hosts[0], sys.executable, "-m", __name__, service.url]
        subprocess.run(caller, cwd=ROOT, check=True, timeout=600)


def call_from_the_services_host(url):
    client, alone = fanin.connect(url), fanin.connect(device="cpu")
    wait_until(lambda: len(client.info()["workers"]) == 3)
    networks = {os.readlink(f"/proc/{worker['pid']}/ns/net") for worker in client.info()["workers"]}
    assert len(networks) == 3
    edges, num_nodes = comparisons.social_edges(np.random.default_rng(0))
    g, whole = (each.create_graph(edges, num_nodes=num_nodes) for each in (client, alone))
    g.distribute(g.partition(3))
    for compute in comparisons.ALL:
        comparisons.assert_same(compute, g, whole)

    ip("link set to2 down")
    with pytest.raises(fanin.Unavailable, match="no sign of life"):
        comparisons.winners(g)
    ip("link set to2 up")

    wait_until(lambda: len(sizes := g.info()["worker_bytes"]) == 3 and all(sizes))
    comparisons.assert_same(comparisons.winners, g, whole)


if __name__ == "__main__":
    call_from_the_services_host(sys.argv[1])
