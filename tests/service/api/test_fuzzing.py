import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

import fanin
from tests.support import fuzzing

EXAMPLES = os.environ.get("SCHEMATHESIS_EXAMPLES", "10")  # for each route


@pytest.fixture
def fuzzed(start, tmp_path):
    service = start("--memory-limit", "128MB", "--data-dir", tmp_path / "data", "--device", "cpu")
    fuzzing.capped(service)
    return service


def test_mutated_bodies_get_no_server_error(fuzzed):
    statuses = fuzzing.run(fuzzed, 600)

    assert statuses[200] > 20 and statuses[400] > 200


def test_schemathesis_finds_no_server_error(fuzzed, tmp_path):
    program = shutil.which("schemathesis", path=Path(sys.executable).parent)
    if program is None:
        pytest.skip("schemathesis is not installed")
    httpx.put(f"{fuzzed.url}/v1/graphs/toy", json=fuzzing.TOY).raise_for_status()
    g = fanin.connect(fuzzed.url).graph("toy")
    g.deploy("p", fanin.ops.copy_u_sum(g, g.in_degrees(lazy=True)))
    # Most routes need a graph that exists and an operator that does, or they stop at 404.
    (tmp_path / "schemathesis.toml").write_text(
        '[[operations]]\ninclude-path-regex = "graphs/.graph./"\n'
        'parameters = { graph = "toy", operator = "gspmm", name = "p" }\n'
        '[[operations]]\ninclude-path-regex = "^/v1/ops"\nparameters = { operator = "segment_reduce" }\n'
        '[[operations]]\ninclude-name = "DELETE /v1/graphs/{graph}"\nparameters = { graph = "other" }\n'
    )
    checks = "not_a_server_error,status_code_conformance,response_headers_conformance"
    options = "--checks", checks, "--max-examples", EXAMPLES, "--seed", "0", "--phases", "examples,coverage,fuzzing"

    done = subprocess.run(
        [program, "run", f"{fuzzed.url}/openapi.json", *options], cwd=tmp_path, capture_output=True, text=True
    )

    print(done.stdout[-6000:])
    assert done.returncode == 0 and httpx.get(f"{fuzzed.url}/readyz").is_success
