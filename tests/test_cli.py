import json
import os
import socket
import subprocess
import sys

import pytest

pytest.importorskip("typer")


def fanin(*arguments, **environment):
    command = [sys.executable, "-m", "fanin_service", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, env=os.environ | environment)


def test_the_demo_needs_no_file():
    done = fanin("demo")

    assert done.returncode == 0, done.stderr
    assert "1,000,000 edges" in done.stdout and "agrees with plain torch" in done.stdout


def test_the_demo_aggregates_slashdot(shared):
    done = fanin("demo", shared / "data/slashdot/soc-Slashdot0902.txt.gz")

    assert done.returncode == 0, done.stderr
    assert "82,168 nodes, 948,464 edges" in done.stdout and "agrees with plain torch" in done.stdout


def test_a_loaded_file_is_listed_with_its_name_as_text(http, url, tmp_path):
    path = tmp_path / "edges.csv"
    path.write_text("src,dst,weight\n0,1,0.5\n1,2,2\n")

    assert "3 nodes, 4 edges" in fanin("load", "[bold]g", path, "--undirected", "--url", url).stdout
    assert fanin("graphs", FANIN_URL=url).stdout.splitlines()[1].split()[:3] == ["[bold]g", "3", "4"]
    assert json.loads(fanin("graphs", "--json", "--url", url).stdout)["graphs"][0]["fields"][0]["name"] == "weight"
    again = fanin("load", "[bold]g", path, "--url", url)
    assert (again.returncode, again.stderr.count("\n")) == (1, 1)
    assert "exists" in again.stderr


def test_a_taken_port_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = fanin("serve", FANIN_PORT=str(taken.getsockname()[1]))

    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("fanin: cannot listen on 127.0.0.1")


def test_the_doctor_passes_here_and_fails_without_a_compiler(tmp_path):
    healthy, broken = fanin("doctor"), fanin("doctor", CXX=str(tmp_path / "absent"))

    assert (healthy.returncode, broken.returncode) == (0, 1)
    assert "agree with plain torch" in healthy.stdout
    assert "cannot run the C++ compiler" in broken.stdout
