"""The benchmark's commands run from end to end. Nothing here depends on a time."""

import json
import os
import subprocess
import sys

import pytest
import torch

from benchmarks import __main__ as command
from benchmarks import gpu, graphs, harness, report, sweep, typed
from tests import emulator
from tests.conftest import ROOT

FINE = harness.Entry(lambda: torch.ones(1))


def test_every_row_of_the_table_is_checked_and_reported(tmp_path):
    options = ["road", "--device", "cpu", "--scale", "0.002", "--widths", "16", "64", "--rounds", "2", "--json"]

    subprocess.run([sys.executable, "-m", "benchmarks", *options, tmp_path / "figures.json"], check=True, cwd=ROOT)

    cases = json.loads((tmp_path / "figures.json").read_text())["cases"]
    assert {case["row"] for case in cases} == {*report.TARGETS, "SpMM weighted, with new weights at each call"}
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
def test_the_gpus_tests_are_collected_on_a_bare_host(also):
    absent = ["fastapi", "starlette", "pydantic", "uvicorn", "trustme", "schemathesis", "xdist", *also]
    script = f"""
import sys
sys.modules.update(dict.fromkeys({absent}))
import pytest
from benchmarks import gpu
sys.exit(pytest.main([*gpu.pytest_command()[1:], "--collect-only"]))
"""

    subprocess.run(
        [sys.executable, "-c", script], check=True, cwd=ROOT, env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    )


def test_a_step_that_fails_is_recorded_and_fails_the_command(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu", tmp_path / "all.json", "--steps", "sanitizer"]

    done = subprocess.run(command, cwd=ROOT, env={"PATH": str(tmp_path)})

    results = json.loads((tmp_path / "all.json").read_text())
    assert done.returncode == 1
    assert {name: step["status"] for name, step in results.items()} == dict.fromkeys(
        gpu.SANITIZERS, "FileNotFoundError"
    )


def test_a_step_that_outlasts_its_time_is_stopped_and_keeps_its_figures(tmp_path):
    (figures := tmp_path / "figures.json").write_text('{"cases": []}')

    result = gpu.run(["sleep", "600"], 0.1, figures)

    assert (result["status"], result["figures"]) == ("TimeoutExpired", {"cases": []})
