"""Kills a service in the middle of writes, again and again: `python -m tests.support.kills 100`."""

import json
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import fanin
from fanin import ops
from fanin_service.cli.process import ServiceProcess

WRITERS = 4


def edges_of(seed):
    generator = np.random.default_rng(seed)
    nodes = int(generator.integers(10, 40_000))
    return *generator.integers(nodes, size=(2, 3 * nodes)), nodes


def field_of(seed, nodes):
    return np.random.default_rng(seed).integers(100, size=(nodes, 16)).astype(np.float32)


def appended(seed):
    return np.random.default_rng(seed).integers(10, size=(2, seed % 5000 + 1))


def expected(state):
    """A state is None, or the seeds of a graph, its fields and its appends. A negative one is a neighbour maximum."""
    if state is None:
        return None
    (src, dst, nodes), fields = edges_of(state[0]), {}
    added = np.concatenate([np.zeros((2, 0), int), *(appended(seed) for seed in state[2])], 1)
    for name, seed in state[1].items():
        fields[name] = field_of(abs(seed), nodes)
        if seed < 0:
            messages, fields[name] = fields[name][src], np.zeros_like(fields[name])
            np.maximum.at(fields[name], dst, messages)
    marks = {"mark": np.r_[np.zeros(len(src)), added.sum(0)]} if state[2] else {}
    return {"src": np.r_[src, added[0]], "dst": np.r_[dst, added[1]], **fields, **marks}


def found(client, name):
    if name not in client.graphs():
        return None
    g = client.graph(name)
    return {
        **dict(zip(("src", "dst"), g.edges(), strict=True)),
        **{key: x.numpy() for key, x in (*g.ndata.items(), *g.edata.items())},
    }


def same(a, b):
    if a is None or b is None:
        return a is b
    return a.keys() == b.keys() and all(np.array_equal(a[key], b[key]) for key in a)


class Writer:
    """Owns one graph name, and knows the last write that was acknowledged and the one in flight."""

    def __init__(self, name, seed):
        self.name, self.random = name, random.Random(seed)
        self.acknowledged = self.attempted = None
        self.writes = 0

    def write_until_cut_off(self, url, started):
        with fanin.connect(url, retries=0) as client:
            try:
                while True:
                    self._write(client)
                    self.acknowledged, self.writes = self.attempted, self.writes + 1
                    started.set()
            except fanin.Unavailable:
                pass

    def check(self, client):
        """Which of the two states survived."""
        stored = found(client, self.name)
        if same(stored, expected(self.acknowledged)):
            self.attempted = self.acknowledged
            return "absent"
        assert same(stored, expected(self.attempted)), (
            f"{self.name} is neither {self.acknowledged} nor {self.attempted}"
        )
        self.acknowledged = self.attempted
        return "whole"

    def _write(self, client):
        seed, choice = self.random.randrange(1, 2**31), self.random.random()
        if self.acknowledged is None or choice < 0.15:
            src, dst, nodes = edges_of(seed)
            self.attempted = seed, {}, ()
            client.create_graph((src, dst), num_nodes=nodes, name=self.name, replace=True)
            return
        g, (graph_seed, fields, appends) = client.graph(self.name), self.acknowledged
        if choice < 0.22:
            self.attempted = None
            g.delete()
        elif choice < 0.32 and fields:
            doomed = self.random.choice(sorted(fields))
            self.attempted = graph_seed, {name: each for name, each in fields.items() if name != doomed}, appends
            del g.ndata[doomed]
        elif choice < 0.5 and "a" in fields and not appends:
            self.attempted = graph_seed, fields | {"h": -fields["a"]}, appends
            g.ndata["h"] = ops.copy_u_max(g, g.ndata["a"])
        elif choice > 0.7:
            self.attempted = graph_seed, fields, (*appends, seed)
            g.add_edges(*appended(seed), {"mark": appended(seed).sum(0)})
        else:
            a, b = (field_of(each, g.num_nodes()) for each in (seed, seed + 1))
            self.attempted = graph_seed, fields | {"a": seed, "b": seed + 1}, appends
            g.ndata.update(a=a, b=b)


def run(folder, kills, seed=0):
    moments, writers = random.Random(seed), [Writer(f"graph {i}", seed * WRITERS + i) for i in range(WRITERS)]
    outcomes = Counter()
    for kill in range(kills + 1):
        with (
            ServiceProcess("--data-dir", folder, "--log-level", "error") as service,
            ThreadPoolExecutor(WRITERS) as pool,
        ):
            with fanin.connect(service.url) as client:
                assert client.info()["damaged"] == []
                checked = [writer.check(client) for writer in writers]
                outcomes.update(checked if kill else [])
                for manifest in folder.rglob("manifest.json"):
                    named = len(json.loads(manifest.read_text())["files"]) + 2  # with itself and the journal
                    assert len(list(manifest.parent.iterdir())) == named, "a write left files behind"
            if kill < kills:
                urls, started = [service.url, service.flight_url] * WRITERS, threading.Event()
                running = [
                    pool.submit(w.write_until_cut_off, url, started) for w, url in zip(writers, urls, strict=False)
                ]
                started.wait(120)
                time.sleep(moments.uniform(0, 0.6))
                service.process.kill()
                for writer in running:
                    writer.result()
    return {
        "acknowledged": sum(writer.writes for writer in writers),
        "whole": outcomes["whole"],
        "absent": outcomes["absent"],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        counts = run(Path(scratch), int(sys.argv[1]), seed=1)
    print(
        "{acknowledged} writes acknowledged and none lost; of those cut off, {whole} whole and {absent} absent".format(
            **counts
        )
    )
