import gc
import re
from pathlib import Path

import numpy as np

import fanin
from fanin import functional as F
from fanin import ops
from fanin_kernels.targets.cpu import CpuTarget
from fanin_service.engine import Engine
from fanin_service.runtime.plan_cache import LEAST_BYTES, PlanCache, plans


def test_entries_go_by_their_bytes_and_those_in_use_stay():
    cache, made = PlanCache(), []
    cache.fit_to(1)
    remembered = cache.remembers(lambda result, key: LEAST_BYTES // 10)(lambda key: made.append(key) or key)

    for key in range(100):
        assert (remembered("in use"), remembered(key)) == ("in use", key)
        assert cache.nbytes <= LEAST_BYTES
    remembered(0)

    assert made == ["in use", *range(100), 0]


def test_ever_new_programs_leave_memory_level(start):
    service = start("--memory-limit", "100MB", "--device", "cpu")
    g = fanin.connect(service.url).create_graph(([0], [1]))
    g.ndata["x"] = np.ones((2, 1))

    def resident_after(constants):
        for constant in constants:
            value = g.ndata["x"] + constant
            for _ in range(300):
                value = F.cat([value, value], -1).sum(-1, keepdim=True) / 2
            assert value.numpy()[0, 0] == 1 + constant
        return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{service.process.pid}/status").read_text())[1]) * 1024

    filled = resident_after(range(1, 30))

    assert resident_after(range(30, 90)) - filled < 15e6


def test_a_kernel_is_unloaded_with_the_last_plan_that_has_it(monkeypatch):
    def libraries():
        gc.collect()
        return set(re.findall(r"\S+/[0-9a-f]{32}\.so", Path("/proc/self/maps").read_text()))

    monkeypatch.setattr(plans, "_limit", 0)
    monkeypatch.setattr(CpuTarget, "most_kernels", 1)
    g = fanin.Client(Engine(CpuTarget())).create_graph(([0], [1]))
    functions = [F.exp, F.tanh, F.sigmoid, F.relu, F.sqrt, F.log]

    def run(function):
        g.ndata["x"] = np.ones((2, 37))
        return function(ops.copy_u_max(g, g.ndata["x"] * 3) + 0.5).numpy()

    before, first = libraries(), run(functions[0])
    loaded = libraries() - before
    for function in functions[1:]:
        run(function)

    assert loaded - libraries()
    assert (run(functions[0]) == first).all()
