"""Sends a service mutated bodies, under a memory cap: `python -m tests.support.fuzzing 10000`."""

import copy
import io
import json
import random
import resource
import sys
import tempfile
from collections import Counter

import httpx
import numpy as np
import pyarrow as pa
from pyarrow import feather, flight

import fanin
from fanin import functional as F
from fanin import ops
from fanin.ir.node import TYPE_RULES
from fanin.protocol import codec, commands
from fanin.protocol.routes import request_for
from fanin_service.cli.process import ServiceProcess
from tests.support.traffic import as_arrow, as_npy

CAP = 2**30  # bytes of data that the service may map beyond what it starts with
NUMBERS = [0, 1, -1, 2, 3, 7, 255, 2**15, 2**20, 2**31 - 1, 2**31, 2**32, 2**40, 2**63 - 1, -(2**63)]
ODDITIES = [
    *NUMBERS,
    10**30,
    0.5,
    None,
    True,
    "",
    "src",
    "sum",
    "float16",
    "bool",
    "nan",
    "\ud800",
    [],
    {},
    [[]],
    [0],
    {"$column": "x"},
]
X = np.arange(12, dtype=np.float32).reshape(3, 2, 2)
TOY = {"src": [0, 1, 1], "dst": [2, 2, 0]}


def capped(service):
    with open(f"/proc/{service.process.pid}/status") as status:
        mapped = next(int(line.split()[1]) for line in status if line.startswith("VmData")) * 1024
    resource.prlimit(service.process.pid, resource.RLIMIT_DATA, (mapped + CAP, resource.RLIM_INFINITY))


class Recorder:
    """An embedded engine that keeps the requests that the SDK would have sent."""

    def __init__(self):
        self._client, self.runs = fanin.connect(device="cpu"), []

    def send(self, command):
        if isinstance(command, commands.Run):
            self.runs.append(request_for(command).body)
        return self._client.send(command)


def programs():
    recorder = Recorder()
    client = fanin.Client(recorder)
    g = client.create_graph((TOY["src"], TOY["dst"]), name="toy")
    g.ndata["x"] = X
    x, flat = g.ndata["x"], X.reshape(3, 4)
    ops.copy_u_sum(g, x)[[2, 0]].numpy()
    ops.edge_softmax(g, ops.u_dot_v(g, x, X)).numpy()
    ops.gspmm(g, "mul", "max", X, X, return_arg=True)
    F.cat([x[:, :1], x.sum(1, keepdims=True)], 1).numpy()
    (x.reshape(3, 4) @ flat.T).numpy()
    ops.segment_reduce([1, 2], X, "mean", client=client)
    ops.gather_mm(flat[:, :2], X, idx_b=[0, 2, 2], client=client)
    ops.csrmask(g, flat[:, 0], g)
    g.adj_tensors("csr")
    for run in recorder.runs:
        for binding in run["inputs"]:
            if isinstance(binding, dict):
                binding.pop("id", None), binding.pop("version", None)
    return [{**run, "program": dict(run["program"])} for run in recorder.runs]


def arrow_bodies(runs):
    tensors, file = pa.FixedShapeTensorArray.from_numpy_ndarray(X), io.BytesIO()
    feather.write_feather(pa.table(TOY), file, compression="lz4")
    return [
        ("PUT", "/v1/graphs/made?replace=true", as_arrow(**TOY, weight=[0.5, 1, 2])),
        ("PUT", "/v1/graphs/made?replace=true", file.getvalue()),
        ("PUT", "/v1/graphs/toy/ndata/y", as_arrow(x=tensors)),
        ("PUT", "/v1/graphs/toy/ndata/y", as_arrow(x=X.tolist())),
        ("PUT", "/v1/graphs/toy/ndata/y", bytes(codec.encode({"x": X > 4}))),
        ("POST", "/v1/graphs/toy/ops/copy_u_sum", bytes(codec.encode({"x": X}))),
        ("POST", "/v1/graphs/made/edges", as_arrow(**TOY, weight=[0.5, 1, 2])),
        ("POST", "/v1/graphs/toy/update_rows", bytes(codec.encode({"nodes": np.arange(3), "data": {"y": X}}))),
        *(("POST", "/v1/run", bytes(codec.encode(run))) for run in runs[:3]),
    ]


NPY_BODIES = [
    ("PUT", "/v1/graphs/toy/ndata/y", as_npy(X)),
    ("PUT", "/v1/graphs/toy/edata/y", as_npy(np.asfortranarray(X > 4))),
    ("PUT", "/v1/graphs/made?replace=true", as_npy(np.array(list(TOY.values())))),
]


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, choice = rng.randrange(len(data)), rng.random()
        if choice < 0.45:
            data[at] = rng.choice(
                [rng.randrange(256), data[at] ^ 1 << rng.randrange(8), rng.choice(b"0123456789,-(){}'")]
            )
        elif choice < 0.85:
            width = rng.choice([4, 8])
            at -= at % width
            data[at : at + width] = rng.choice(NUMBERS).to_bytes(8, "little", signed=True)[:width]
        elif choice < 0.92:
            del data[max(at, 1) :]
        else:
            data[at:at] = data[rng.randrange(len(data)) :][: rng.choice([1, 8, 64])]
    return bytes(data)


def mutate_document(document, rng):
    document, places = copy.deepcopy(document), []

    def collect(part):
        for key in part if isinstance(part, dict) else range(len(part)):
            places.append((part, key))
            if isinstance(part[key], dict | list):
                collect(part[key])

    document["program"] = json.loads(json.dumps(document["program"]))
    collect(document)
    for holder, key in rng.sample(places, rng.choice([1, 1, 1, 2])):
        choice, old = rng.random(), holder[key]
        if key == "op" and choice < 0.8:
            holder[key] = rng.choice(sorted(TYPE_RULES))
        elif type(old) is int and choice < 0.8:
            holder[key] = rng.randrange(12) if choice < 0.6 else rng.choice(NUMBERS)
        elif choice < 0.9:
            alike = [
                each[at] for each, at in places if type(each[at]) is type(old) and not isinstance(old, dict | list)
            ]
            holder[key] = rng.choice(alike) if alike and choice < 0.5 else copy.deepcopy(rng.choice(ODDITIES))
        else:
            holder[key] = rng.choice([X, X[:0], np.int64([2**40, -1, 0])]).copy()
    return bytes(codec.encode(document))


def run(service, count, seed=0):
    """Every answer must be a success or a client error. Returns how many there were of each status."""
    rng, runs, statuses = random.Random(seed), programs(), Counter()
    arrow, plain = arrow_bodies(runs), flight.connect(service.flight_url)
    with httpx.Client(base_url=service.url, timeout=120) as http:
        http.put("/v1/graphs/toy", json=TOY).raise_for_status()
        http.put("/v1/graphs/toy/ndata/x", content=as_npy(X)).raise_for_status()
        for case in range(count):
            if case % 5 < 2:
                method, route, body = "POST", "/v1/run", mutate_document(rng.choice(runs), rng)
            else:
                method, route, body = rng.choice(arrow if case % 5 < 4 else NPY_BODIES)
                body = mutate_bytes(body, rng)
            reply = http.request(method, route, content=body, headers={"accept": rng.choice([codec.MEDIA_TYPE, "*/*"])})
            assert reply.status_code < 500, f"case {case}, {method} {route}: {reply.text} for {body[:3000]}"
            assert reply.is_success or len(reply.content) < 2000
            statuses[reply.status_code] += 1
            if case % 7 == 0:
                _over_flight(plain, f"{method} {route}", body)
        assert http.get("/readyz").is_success
    return statuses


def _over_flight(plain, route, body):
    try:
        list(plain.do_action(flight.Action(route, body), flight.FlightCallOptions(timeout=120)))
    except flight.FlightError as error:  # pyarrow raises the client's errors as other classes
        raise AssertionError(f"{route} over Flight: {error} for {body[:3000]}") from None
    except pa.ArrowException:
        pass


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        options = "--memory-limit", "128MB", "--data-dir", folder, "--log-level", "error"
        with ServiceProcess(*options) as fuzzed:
            capped(fuzzed)
            print(dict(run(fuzzed, int(sys.argv[1]), seed=int(sys.argv[2]) if sys.argv[2:] else 1)))
