"""The benchmark's commands run from end to end. Nothing here depends on a time."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
import types

import numpy as np
import pytest
import torch

from benchmarks import __main__ as command
from benchmarks import compiled, graphs, harness, minibatches, molecules, report, segments, suites, sweep, typed
from benchmarks.gpu import alternatives, cases, device, jobs, sanitized, serving, smoke, steps, supervisor
from benchmarks.gpu.journal import MACHINE, Journal, Orders
from benchmarks.results import Wrong
from benchmarks.workload import Grouped
from fanin_service import engine, self_check
from tests.support import emulator
from tests.support.machine import ROOT

CPU = torch.device("cpu")
GPU_COMMAND = [sys.executable, "-m", "benchmarks.gpu"]
FINE = harness.Entry(lambda: torch.ones(1))


def test_every_row_of_the_table_is_checked_and_reported(tmp_path):
    options = ["road", "--device", "cpu", "--scale", "0.002", "--widths", "16", "64", "--rounds", "2"]
    options += ["--no-compile", "--json"]

    subprocess.run([sys.executable, "-m", "benchmarks", *options, tmp_path / "figures.json"], check=True, cwd=ROOT)

    cases = json.loads((tmp_path / "figures.json").read_text())["cases"]
    assert {case["row"] for case in cases} == {*report.TARGETS, report.NEW_WEIGHTS_FREE, report.SOFTMAX_FREE}
    assert all(row in (tmp_path / "figures.md").read_text() for row in report.TARGETS)


def test_generated_graphs_are_seeded_and_have_distinct_edges():
    first, second = (graphs.load("arxiv", torch.device("cpu"), 0.05) for _ in range(2))

    assert torch.equal(first.src, second.src) and torch.equal(first.dst, second.dst)
    assert len((first.src * first.num_nodes + first.dst).unique()) == len(first.src) > 58_000


def test_every_alternative_in_the_sweep_gives_the_same_results():
    targets = {name: emulator.shared_gpu(table=sweep.table_of(name)) for name in ["", *sweep.ALTERNATIVES]}
    cases = {name: (sweep.STAGES | sweep.PRODUCTS)[name] for name in ("sum41", "dot16", "mm16")}

    times = sweep.sweep(targets, graphs.load("arxiv", torch.device("cpu"), 0.0003), cases, lambda call: 1)

    assert times == {case: dict.fromkeys(targets, 1) for case in cases}


def test_a_case_that_does_not_fit_or_is_wrong_is_reported_and_the_others_are_kept(tmp_path, monkeypatch):
    def exhausted():
        raise torch.OutOfMemoryError("full")

    def case(ours):
        return harness.Case("csrmm", "small", torch.ones(1), harness.Entry(ours), {"peer": lambda: FINE})

    builds = {"large": lambda: case(exhausted), "unbuilt": exhausted, "off": lambda: case(lambda: torch.zeros(1))}
    monkeypatch.setattr(typed, "cases", lambda *_: builds | {"small": lambda: case(FINE.call)})
    options = ["--suites", "typed", "--device", "cpu", "--default-allocator", "--json", str(tmp_path / "out.json")]
    monkeypatch.setattr(sys, "argv", ["benchmarks", *options])

    status = command.main()

    results = json.loads((tmp_path / "out.json").read_text())
    assert status == 1 and [case["name"] for case in results["cases"]] == ["small"]
    assert [why.removeprefix("typed rows: ") for why in results["not_run"]] == [
        "large: full",
        "unbuilt: full",
        "off: wrong, by 1 of the largest value",
    ]


def test_a_peer_that_is_wrong_or_raises_is_left_out():
    peers = {"off": lambda: harness.Entry(lambda: torch.zeros(1)), "old": lambda: {}["name"], "fine": lambda: FINE}

    timing = harness.measure(harness.Case("row", "name", torch.ones(1), FINE, peers), torch.device("cpu"), 2)

    assert (timing.fastest_peer, list(timing.left_out)) == ("fine", ["off", "old"])


@pytest.mark.parametrize("also", [[], ["typer", "rich", "grpc", "prometheus_client", "urllib3", "tqdm"]])
def test_the_gpus_jobs_and_tests_are_collected_on_a_bare_host(also):
    absent = ["fastapi", "starlette", "pydantic", "uvicorn", "trustme", "schemathesis", "xdist", *also]
    script = f"""
import sys
sys.modules.update(dict.fromkeys({absent}))
import importlib, pytest
from benchmarks.gpu import journal, steps
orders = journal.Orders("cuda")
for listing in steps.JOBS.values():
    module, function = listing.split(":")
    assert {"urllib3" in also} or list(getattr(importlib.import_module("benchmarks.gpu." + module), function)(orders))
sys.exit(pytest.main([*steps.pytest_arguments(orders), "--collect-only"]))
"""

    subprocess.run(
        [sys.executable, "-c", script], check=True, cwd=ROOT, env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    )


def test_a_step_that_fails_is_recorded_and_fails_the_command(tmp_path):
    arguments = [tmp_path / "all.json", "--steps", "sanitizer"]

    done = subprocess.run([*GPU_COMMAND, *arguments], cwd=ROOT, env={"PATH": str(tmp_path)})

    results = json.loads((tmp_path / "all.json").read_text())
    assert done.returncode == 1
    assert {name: step["status"] for name, step in results.items()} == dict.fromkeys(
        steps.SANITIZERS, "FileNotFoundError"
    )


def statuses(result):
    return {name: job["status"] for name, job in result["jobs"].items() if name != MACHINE}


def rehearsed(listing, folder, only=""):
    """The last line of each job of a step, run in this process."""
    (journal := Journal(folder)).give(orders := Orders("cpu", only=only))
    jobs.run_all(list(listing(orders)), journal)
    return {line["job"]: line for line in journal.news() if line.get("job", MACHINE) != MACHINE}


def test_the_smoke_run_and_the_tests_are_rehearsed_and_reported(tmp_path):
    (edges := tmp_path / "ring.txt").write_text("".join(f"{i} {(i + 1) % 50}\n" for i in range(50)))
    path = tmp_path / "all.json"
    options = [path, edges, "--device", "cpu", "--only", "demo|max, width|test_parallel_edges", "--steps"]

    for step in ("smoke", "tests"):
        subprocess.run([*GPU_COMMAND, *options, step], check=True, cwd=ROOT)

    results, tables = json.loads(path.read_text()), path.with_suffix(".md").read_text()
    assert list(results) == ["smoke", "tests"]
    assert all(set(statuses(result).values()) == {"ok"} for result in results.values())
    for name in ("ring: the demo's job, embedded", "fanin demo, through a service"):
        assert results["smoke"]["jobs"][name]["figures"]["num_edges"] == 50
    assert "| arxiv | max, width 64 |" in tables and "None of this is a GPU's figure" in tables
    path.with_suffix(".md").unlink()
    report.main(path)
    assert path.with_suffix(".md").read_text() == tables


@pytest.mark.parametrize(
    ("listing", "figure", "names"),
    [
        (cases.operators, "timing", ["arxiv: sum, width 64", "arxiv: GAT, 8 heads of 8, and backward"]),
        (cases.others, "timing", ["typed rows: gather_mm, 11 types, width 64", "arxiv: csrmm", "arxiv: GCN"]),
        (serving.jobs, "note", ["one node, as a service runs it", "the full pass", "loads, over REST"]),
        (sanitized.jobs, "seconds", ["rows by community", "gspmm, seed 1"]),
        (alternatives.jobs, "figures", ["arxiv: most_item_edges=256", "typed rows: product_slab=8"]),
    ],
    ids=["operators", "others", "serving", "sanitizer", "sweep"],
)
def test_a_step_is_rehearsed_with_every_job_right(tmp_path, listing, figure, names):
    pytest.importorskip("torch_geometric")

    done = rehearsed(listing, tmp_path)

    assert {name: job for name, job in done.items() if job["status"] != "ok"} == {}
    assert all(figure in done[name] for name in names)


@pytest.fixture
def warmed(monkeypatch):
    """What was sent to be compiled. The functions run as they are, since compiling one takes longer than every test."""
    sent = []
    monkeypatch.setattr(compiled, "warm", lambda signatures, *_: iter(sent.extend(signatures) or ()))
    monkeypatch.setattr(compiled, "of", lambda function: function)
    monkeypatch.setattr(compiled, "start", lambda large: None)
    monkeypatch.setattr(suites, "_warmed", set())
    return sent


def test_torch_compile_waits_for_its_own_step(tmp_path, warmed):
    (first := tmp_path / "first").mkdir()
    only, name = "sum, width 64$", "arxiv: sum, width 64"

    plain = rehearsed(cases.operators, first, only)[name]["timing"]
    assert not warmed and "torch.compile" not in plain["milliseconds"]

    beside = rehearsed(cases.beside_compiled, tmp_path, only)[name]["timing"]
    assert len(warmed) == 1 and set(beside["milliseconds"]) > {*plain["milliseconds"], "torch.compile"}


def test_nothing_is_compiled_for_a_case_that_is_skipped_or_not_chosen(tmp_path, warmed, monkeypatch):
    def listing(orders):
        return cases.Bench(orders, compiles=True).jobs(suites.plans(["segments"], [1, 128], CPU), ["arxiv"])

    monkeypatch.setitem(segments.MOST_NUMBERS, "cpu", 100_000)

    done = rehearsed(listing, tmp_path, "segment sum")

    assert [job["status"] for job in done.values()] == ["ok", "ok", "skipped"]
    assert [arguments[0] for _, arguments in warmed] == [("float32", "edges", 1)]


def test_a_rehearsal_does_not_replace_a_gpus_results(tmp_path):
    (path := tmp_path / "all.json").write_text(saved := json.dumps({"sweep": {"device": "cuda"}}))

    done = subprocess.run([*GPU_COMMAND, path, "--device", "cpu"], cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 2 and "holds a GPU's results" in done.stderr and path.read_text() == saved


def test_a_card_that_fails_its_check_is_reported_and_still_used(tmp_path, monkeypatch):
    card = emulator.shared_gpu()
    monkeypatch.setattr(self_check, "_proven", set())
    monkeypatch.setattr(self_check, "wrong_results", lambda *_: ["its gradient"])
    monkeypatch.setattr(device, "gpu_count", lambda: 1)
    for module in (device, engine):
        monkeypatch.setattr(module, "select_target", lambda name: card)

    (check,) = rehearsed(smoke.jobs, tmp_path, "is trusted").values()
    jobs.prepare(Orders("cuda"))

    assert check["status"] == "wrong" and "its gradient" in check["why"]
    assert engine.target_named("cuda") is card


def test_a_few_cases_of_every_kind_come_first_on_every_graph():
    names = [job.name for job in cases.operators(Orders("cuda", ["/data/mine.txt"]))]

    assert names.index("mine: sum, width 64") < names.index("road: GAT, 8 heads of 8, and backward")
    assert names.index("road: GAT, 8 heads of 8, and backward") < names.index("mine: sum, width 1")
    assert len(set(names)) == len(names)


def test_a_wrong_alternative_is_named_and_the_sweep_goes_on():
    scales = iter([1, 2, 1])
    off = {"scaled": lambda *_: lambda g: torch.ones(1) * next(scales)}
    trial, target = sweep.Trial(graphs.load("arxiv", CPU, 0.0003), off, lambda call: 1), emulator.shared_gpu()
    trial.times(target)

    with pytest.raises(Wrong, match="scaled is off by 1"):
        trial.times(target)
    assert trial.times(target) == {"scaled": 1}


def test_the_peers_sampler_keeps_distinct_edges_up_to_the_fanout():
    _, src, dst, count = graphs.load("arxiv", CPU, 0.005)
    degrees, seeds = dst.bincount(minlength=count), torch.arange(40)

    nodes, blocks = minibatches.sample(Grouped.of(dst, src, count), seeds, [2, 3])

    assert torch.equal(nodes[:40], seeds) and len(nodes.unique()) == len(nodes)
    for (sources, destinations, size), most in zip(blocks, (2, 3), strict=True):
        keys = nodes[sources] * count + nodes[destinations]
        assert torch.isin(keys, src * count + dst).all() and len(keys.unique()) == len(keys)
        assert torch.equal(destinations.bincount(minlength=size), degrees[nodes[:size]].clamp(max=most))


def test_steps_keep_their_order_and_their_limits_and_share_the_minutes():
    chosen = steps.in_order(["benchmark", "sweep", "smoke", "operators"])

    assert chosen == ["smoke", "operators", "sweep", "compiled", "others"]
    assert all(steps.seconds_for([step], 3600) < 470 for step in steps.SECONDS)
    assert (steps.seconds_for(chosen, 300), steps.seconds_for(chosen[1:], 200)) == (120, 50)


FAULTY_JOBS = """
import os, signal
from benchmarks.gpu import jobs
from benchmarks.gpu.jobs import Job
from benchmarks.results import Wrong

def wrong(blame):
    raise Wrong("by far")

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

def break_context(blame):
    jobs.context_is_broken = lambda: True
    raise RuntimeError("an illegal memory access")

def beside_a_fatal_peer(blame):
    import torch
    from benchmarks import harness
    fine = harness.Entry(lambda: torch.ones(1))
    case = harness.Case("row", "name", torch.ones(1), fine, {"fatal": die, "fine": lambda: fine})
    return {"timing": vars(harness.measure(case, torch.device("cpu"), 2, blame))}

def listing(orders):
    yield Job("wrong", wrong)
    yield Job("dies", die)
    yield Job("dependent", lambda blame: {}, "dies")
    yield Job("breaks", break_context)
    yield Job("afresh", lambda blame: {"figures": jobs.context_is_broken()})
    yield Job("contest", beside_a_fatal_peer)
"""


def test_a_wrong_result_or_a_crash_is_recorded_and_the_step_goes_on(tmp_path, monkeypatch):
    (tmp_path / "faulty.py").write_text(FAULTY_JOBS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    part = supervisor.Part("step", [sys.executable, "-m", "benchmarks.gpu.worker", "faulty:listing"])

    result = supervisor.run([part], Orders("cpu"), 600, lambda results: None)["step"]

    assert supervisor.has_failed(result) and result["status"] == 0
    assert statuses(result) == {
        **{"wrong": "wrong", "dies": "crashed", "dependent": "skipped", "breaks": "failed", "afresh": "ok"},
        **{"contest, the peer fatal": "crashed", "contest": "ok"},
    }
    assert result["jobs"]["afresh"]["figures"] is False
    assert result["jobs"]["contest"]["timing"]["left_out"] == {"fatal": "it crashed or hung"}


def scripted(body, **options):
    """A process that writes its own journal, and starts at once since it needs no torch."""
    start = """
import os, pathlib, sys, time
from benchmarks.gpu.journal import Journal
journal = Journal(pathlib.Path(sys.argv[-1].partition("=")[2]))
"""
    return supervisor.Part("step", [sys.executable, "-c", start + textwrap.dedent(body)], **options)


STUCK = """
    if not journal.orders().done:
        journal.write(left=3)
        journal.write(job="first", status="ok", figures=1)
        journal.write(job="stuck", status="running")
        time.sleep(600)
    journal.write(job="last", status="ok")
    journal.write(ended=True)
    os._exit(0)
"""


def stuck_for(seconds, monkeypatch, **options):
    """With a minute for the step, by a clock that moves only once the job is stuck."""
    clock = types.SimpleNamespace(monotonic=lambda: 0, sleep=time.sleep)
    monkeypatch.setattr(supervisor, "time", clock)

    def save(results):
        if "stuck" in results["step"]["jobs"]:
            clock.monotonic = lambda: seconds

    return supervisor.run([scripted(STUCK, **options)], Orders("cpu"), 60, save)["step"]


def test_a_step_that_outlasts_its_time_is_stopped_and_keeps_its_figures(monkeypatch):
    result = stuck_for(61, monkeypatch)

    assert (result["status"], result["jobs"]["first"]["figures"], result["planned"]) == ("TimeoutExpired", 1, 3)
    assert statuses(result) == {"first": "ok", "stuck": "stopped"} and not supervisor.has_failed(result)


def test_a_job_that_hangs_is_recorded_and_the_step_goes_on(monkeypatch):
    result = stuck_for(11, monkeypatch, patience=10)

    assert statuses(result) == {"first": "ok", "stuck": "hung", "last": "ok"} and supervisor.has_failed(result)


@pytest.mark.parametrize(("body", "status"), [("sys.exit('no such module')", 1), ("", "crashed")])
def test_a_process_that_gets_nowhere_is_not_started_again(body, status):
    result = supervisor.run([scripted(body)], Orders("cpu"), 600, lambda results: None)["step"]

    assert result["status"] == status and supervisor.has_failed(result)


def test_a_stopped_run_has_saved_what_the_sanitizer_found(tmp_path):
    (tool := tmp_path / "compute-sanitizer").write_text("""#!/bin/sh
for last; do :; done
echo '========= COMPUTE-SANITIZER'
[ "$2" = memcheck ] && echo '========= Invalid __global__ read of size 4' || echo '========= ERROR SUMMARY: 0 errors'
echo '{"job": "case", "status": "failed"}' >> "${last#*=}/lines.jsonl"
exec sleep 600
""")
    tool.chmod(0o755)
    arguments, path = [tmp_path / "all.json", "--steps", "sanitizer"], f"{tmp_path}:{os.environ['PATH']}"

    with subprocess.Popen([*GPU_COMMAND, *arguments], cwd=ROOT, env={"PATH": path}, stdout=subprocess.PIPE) as run:
        said = [run.stdout.readline() for _ in steps.SANITIZERS]
        run.terminate()

    results = json.loads((tmp_path / "all.json").read_text())
    assert run.returncode == 128 + signal.SIGTERM and all(b"case: failed" in line for line in said)
    assert {name: result["findings"] for name, result in results.items() if result["findings"]} == {
        "memcheck": ["========= Invalid __global__ read of size 4"]
    }


FAULTY_TESTS = """
import os, signal, pytest
from benchmarks.gpu import jobs

def test_fails():
    assert 1 + 1 == 3

def test_dies():
    os.kill(os.getpid(), signal.SIGKILL)

def test_breaks():
    jobs.context_is_broken = lambda: True
    raise RuntimeError("an illegal memory access")

def test_afresh():
    assert not jobs.context_is_broken()

def test_skips():
    pytest.skip("too small")
"""


@pytest.mark.parametrize("workers", [0, 1])
def test_each_failing_test_is_named_though_its_process_dies(tmp_path, workers):
    (tmp_path / "test_gpu.py").write_text(FAULTY_TESTS)
    (tmp_path / "test_unreadable.py").write_text("import no_such_module")
    (part,) = steps.parts("tests", Orders("cpu"), [str(tmp_path)])
    only_xdist = [*part.command, "-p", "xdist.plugin", "-n", str(workers)]  # other plugins are slow to import
    part = supervisor.Part("tests", only_xdist, {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})

    result = supervisor.run([part], Orders("cpu"), 600, lambda results: None)["tests"]

    found = {name.rpartition("test_")[2]: job for name, job in result["jobs"].items() if name != MACHINE}
    assert {name: job["status"] for name, job in found.items()} == {
        **dict.fromkeys(("unreadable.py", "fails", "breaks"), "failed"),
        **{"dies": "failed" if workers else "crashed", "afresh": "ok", "skips": "skipped"},
    }
    assert "== 3" in found["fails"]["why"] and "illegal memory access" in found["breaks"]["why"]


def test_without_a_card_no_step_seems_to_pass(tmp_path):
    arguments, hidden = [tmp_path / "all.json", "--steps", "smoke", "tests"], {"CUDA_VISIBLE_DEVICES": ""}

    done = subprocess.run([*GPU_COMMAND, *arguments], cwd=ROOT, env=os.environ | hidden)

    results = json.loads((tmp_path / "all.json").read_text())
    assert done.returncode == 1
    assert [(result["jobs"][MACHINE]["status"], statuses(result)) for result in results.values()] == [
        ("failed", {})
    ] * 2


def test_pyg_models_are_checked_and_timed_on_new_graphs():
    pyg = pytest.importorskip("benchmarks.pyg")
    random = np.random.default_rng(0)
    made = [molecules.bonds(2, random), pyg.sampled(torch.tensor(random.integers(1500, size=(2, 9000))), random)]

    found = pyg.on_new_graphs("GraphSAGE", [(torch.randn(n, pyg.WIDTH), torch.tensor(e)) for n, e in made], 1, True)

    assert found["layers fused"] == 2 and found["Fanin"] > 0 < found["eager"]


@pytest.mark.parametrize(
    ("module", "peer", "options", "rows"),
    [("windows", "duckdb", ["--events", "3000"], 4), ("sampling", "dgl", ["--scale", "2e-4", "--kinds", "typed"], 6)],
)
def test_a_benchmark_of_queries_checks_and_reports_each_contestant(module, peer, options, rows):
    if not importlib.util.find_spec(peer):
        pytest.skip(f"{peer} is not installed")
    command = [sys.executable, "-m", f"benchmarks.{module}", *options, "--rounds", "1"]

    printed = subprocess.check_output(command, cwd=ROOT, text=True)

    assert len([line for line in printed.splitlines() if line.endswith(" |") and line[-3].isdigit()]) == rows


def test_the_live_graphs_benchmark_reports_every_measure():
    options = ["--nodes", "500", "--seconds", "0.1", "--no-peer"]

    printed = subprocess.check_output([sys.executable, "-m", "benchmarks.service.live", *options], cwd=ROOT, text=True)

    assert printed.count("\n| ") == 9 and "500 relations" in printed and "Top 10 of 500 items" in printed


def test_the_production_benchmark_reports_every_measure():
    command = [sys.executable, "-m", "benchmarks.service.production", "--nodes", "500", "--seconds", "0.2"]

    printed = subprocess.check_output(command, cwd=ROOT, text=True)

    assert printed.count("An attribution") == 2 and "none failed" in printed and printed.count("\n| ") == 3
