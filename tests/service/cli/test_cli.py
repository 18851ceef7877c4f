import contextlib
import json
import os
import pty
import shlex
import signal
import socket
import subprocess
import sys
import termios

import pytest

pytest.importorskip("typer")

import typer

from fanin import __version__, connect
from fanin_service import cli
from fanin_service.cli import application
from fanin_service.cli.process import ServiceProcess
from tests.support.dgl_files import WRITTEN_BY

FANIN = [sys.executable, "-m", "fanin_service"]


def fanin(*arguments, stdout=subprocess.PIPE, **environment):
    command, variables = [*FANIN, *map(str, arguments)], os.environ | environment
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=600, env=variables)


@pytest.fixture
def here(monkeypatch, capfd):
    """Like `fanin`, but in this process, which has paid for the imports already."""

    def run(*arguments, **environment):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.setattr(os, "environ", os.environ | {"COLUMNS": "100"} | environment)
            patch.setattr(sys, "argv", ["fanin", *map(str, arguments)])
            patch.setattr(signal, "signal", lambda *_: None)
            patch.setattr(cli, "_discard_output", lambda: None)
            cli.main()
        return subprocess.CompletedProcess(arguments, ended.value.code or 0, *capfd.readouterr())

    return run


@pytest.fixture
def edges(tmp_path):
    (tmp_path / "edges.csv").write_text("src,dst,weight\n0,1,0.5\n1,2,2\n")
    return tmp_path / "edges.csv"


def error_of(done, status=1):
    assert (done.returncode, done.stderr.count("\n"), done.stderr[:7]) == (status, 1, "fanin: "), done.stderr
    return done.stderr


def test_the_demo_needs_no_file():
    done = fanin("demo")

    assert (done.returncode, done.stderr) == (0, "")
    assert "1,000,000 edges" in done.stdout and "agrees with plain torch" in done.stdout


def test_the_demo_aggregates_slashdot(shared):
    report = json.loads(fanin("demo", shared / "data/slashdot/soc-Slashdot0902.txt.gz", "--json").stdout)

    assert (report["num_nodes"], report["num_edges"]) == (82_168, 948_464)
    assert report["error"] < 1e-5 and min(report["milliseconds"].values()) > 0


def test_help_and_the_version_load_nothing_heavy():
    helped = fanin(PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in helped.stderr.splitlines()}

    assert helped.returncode == 0 and "precompile" in helped.stdout
    assert "typer" in imported and not imported & {"torch", "pyarrow", "fastapi", "grpc"}
    assert fanin("--version").stdout == f"fanin {__version__}\n"


@pytest.mark.parametrize("name", [command.__name__ for command in application.EXAMPLES])
def test_help_shows_examples_that_the_command_accepts(here, name):
    command = typer.main.get_command(application.app).commands[name]
    examples = here(name, "--help").stdout.partition("Examples:")[2].strip().splitlines()

    assert examples and all(option.help for option in command.params)
    for words in map(shlex.split, examples):
        command.make_context(name, words[words.index(name) + 1 :])


def test_a_loaded_file_is_listed_with_its_name_as_text(here, http, url, edges):
    assert "3 nodes, 4 edges" in here("load", "[bold]g", edges, "--undirected", "--url", url).stdout
    assert here("graphs", FANIN_URL=url).stdout.splitlines()[1].split()[:3] == ["[bold]g", "3", "4"]
    assert json.loads(here("graphs", "--json", "--url", url).stdout)["graphs"][0]["fields"][0]["name"] == "weight"
    assert "exists; choose another name, or pass --replace" in error_of(here("load", "[bold]g", edges, "--url", url))
    replaced = json.loads(here("load", "[bold]g", edges, "--url", url, "--replace", "--json").stdout)
    assert (replaced["name"], replaced["num_edges"]) == ("[bold]g", 2) and "weight" in replaced["summary"]


def test_a_file_of_dgls_is_loaded_with_node_data(here, http, url, tmp_path):
    (nodes := tmp_path / "n.csv").write_text("id,âge\n9,31\n", "cp1252")

    said = here("load", "g", WRITTEN_BY["0.4"], "--node-data", nodes, "--encoding", "cp1252", "--url", url).stdout

    assert "10 nodes, 14 edges" in said and "2 graphs as one batch" in said
    assert connect(url).graph("g").ndata["âge"].numpy().tolist() == [0] * 9 + [31]


@pytest.mark.parametrize(
    ("ids", "rows"), [("0,1", "1,5\n9,7"), ("0,1", "01,5\n009,7"), ("0a,1", "1,5\n9,7"), ("a,b", 'b,5\n"c, d",7')]
)
def test_node_data_is_loaded_with_the_edges_and_may_add_nodes(here, http, url, tmp_path, ids, rows):
    (tmp_path / "e.csv").write_text(f"src,dst\n{ids}\n")
    (nodes := tmp_path / "n.csv").write_text(f"who,age\n{rows}\n")
    command = "load", "g", tmp_path / "e.csv", "--node-data", nodes, "--key", "who", "--url", url

    refusal = error_of(here(*command))
    loaded = json.loads(here(*command, "--add-nodes", "--replace", "--json").stdout)

    assert "check --key, or if such nodes have no edges, pass --add-nodes" in refusal and "--replace" in refusal
    assert "no row for 1 of the 3 nodes" in loaded["node_data"][str(nodes)]
    with connect(url) as client:
        assert client.graph("g").ndata["age"].numpy().tolist() == [0, 5, 7]


def test_a_node_table_that_cannot_be_read_replaces_nothing(here, http, url, edges):
    here("load", "g", edges, "--undirected", "--url", url)

    refusal = error_of(here("load", "g", edges, "--replace", "--node-data", edges, "--key", "who", "--url", url))

    assert "edges.csv: --key has 'who'" in refusal
    assert json.loads(here("graphs", "--json", "--url", url).stdout)["graphs"][0]["num_edges"] == 4


@pytest.mark.parametrize(
    ("text", "words", "advice"),
    [
        ("key,columns\n0,1\n", "g f --columns a,b", "--columns has 'a', which the header ['key', 'columns'] has"),
        ("weight,a,b\n5,0,1\n", "g f", "the destination with --columns"),
        ("ann\tknows\tbob\ncy\tlikes\tbob\n", "g f", "pass --columns 0,2 if so, or --columns 0,1"),
        ("src,dst\na,b\n", "g f --num-nodes 2", "leave out --num-nodes"),
        ("url,n\na,1\n", "g f --num-nodes 2 --columns url,n", "line 2: 'url' is 'a'"),
        ("paid by,payee\na,b\nb,c\nc,d\nd,a\na,c\n", "g f", "pass --header if so, or --no-header"),
        ("shop,buyer,n\n0,1,2\n", "g f", "pass --columns if they are not the ends"),
        ("# Undirected graph\n0 1\n", "g f", "pass --undirected"),
        ("0 1\n", "f g", "the graph's name comes first"),
        ("0 1\n", "g f --key id", "name one with --node-data"),
    ],
)
def test_advice_is_in_the_words_of_the_command_line(here, http, url, tmp_path, monkeypatch, text, words, advice):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f").write_text(text)

    done = here("load", *words.split(), "--url", url)

    assert advice in done.stdout + done.stderr


def test_the_demo_takes_columns_and_says_how_it_read_them(tmp_path):
    (tmp_path / "paid.csv").write_text("day,payer,payee\n2026-01-01,ann,bob\n2026-01-02,bob,ann\n")

    done = fanin("demo", tmp_path / "paid.csv", "--columns", "payer,payee")

    assert "edges from 'payer' to 'payee'" in done.stdout and "2 nodes, 2 edges" in done.stdout


def test_no_name_can_steer_the_terminal(here, http, url, edges, tmp_path):
    with connect(url) as client:
        client.create_graph(([0], [1]), name="[link=x]a").ndata["[/x] :smile:"] = [1.0, 2.0]

    row = here("graphs", "--url", url).stdout.splitlines()[1]
    written = here("partition", edges, "--parts", 2, "--out", tmp_path / "\x1b[2J\n").stdout

    assert row.startswith("[link=x]a ") and row.endswith("[/x] :smile:")
    assert written.endswith("/\\x1b[2J\\n\n")
    assert "\x1b" not in error_of(here("load", "g", tmp_path / "\x1b[2J.csv", "--url", url))


@pytest.mark.parametrize(
    ("words", "environment", "status", "message"),
    [
        ("lod", {}, 2, "No such command 'lod'"),
        ("load g", {}, 2, "see `fanin load --help`"),
        ("serve", {"FANIN_PORT": "http"}, 2, "FANIN_PORT"),
        ("serve", {"FANIN_MEMORY_LIMIT": "lots"}, 1, "--memory-limit is 'lots'"),
        ("serve", {"FANIN_IDLE_TIMEOUT": "nan"}, 2, "FANIN_IDLE_TIMEOUT"),
        (
            "graphs",
            {"FANIN_URL": "localhost"},
            1,
            "--url is 'localhost'; pass one like http://localhost:8000 or grpc://localhost:8815\n",
        ),
        ("demo absent.csv", {}, 1, "absent.csv"),
        ("precompile --target cpu", {"FANIN_KERNEL_CACHE_MB": "1GB"}, 1, "FANIN_KERNEL_CACHE_MB is '1GB'"),
    ],
)
def test_a_mistake_is_one_line(here, words, environment, status, message):
    assert message in error_of(here(*words.split(), **environment), status)


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_an_unreachable_service_is_one_line(scheme):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        message = error_of(fanin("graphs", "--url", f"{scheme}://127.0.0.1:{deaf.getsockname()[1]}"))

    assert "cannot reach Fanin" in message and "fanin serve" in message


def test_a_wrong_key_names_the_variable(here, edges):
    with ServiceProcess("--log-level", "error", environment={"FANIN_API_KEY": "w", "FANIN_READ_API_KEY": "r"}) as keyed:
        assert "FANIN_API_KEY" in error_of(here("graphs", "--url", keyed.url, FANIN_API_KEY="wrong"))
        assert "FANIN_API_KEY" in error_of(here("load", "g", edges, "--url", keyed.url, FANIN_API_KEY="r"))


def test_a_taken_port_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = fanin("serve", FANIN_PORT=str(taken.getsockname()[1]))

    assert error_of(done).startswith("fanin: cannot listen on 127.0.0.1") and "--port" in done.stderr


def test_ctrl_c_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        command = [*FANIN, "graphs", "--url", f"http://127.0.0.1:{silent.getsockname()[1]}"]
        as_in_a_shell = ["env", "--default-signal=INT"]  # a background job inherits it ignored
        with subprocess.Popen([*as_in_a_shell, *command], stderr=subprocess.PIPE) as process, silent.accept()[0]:
            process.send_signal(signal.SIGINT)

            assert (process.stderr.read(), process.wait()) == (b"fanin: interrupted\n", 130)


def test_output_that_cannot_be_written_leaves_no_traceback(url):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed, open("/dev/full", "w") as full:
        piped, stored = (fanin("graphs", "--json", "--url", url, stdout=file) for file in (closed, full))

    assert (piped.returncode, piped.stderr) == (1, "")
    assert "No space left" in error_of(stored)


def test_progress_is_drawn_on_the_terminal_and_stays_out_of_the_result(edges, tmp_path):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    command = [*FANIN, "partition", edges, "--parts", "2", "--out", tmp_path / "parts", "--json"]

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as run:
        os.close(terminal)
        seen = b""
        with open(screen, "rb", buffering=0) as display, contextlib.suppress(OSError):  # how a terminal ends
            while piece := display.read(4096):
                seen += piece
        assert json.load(run.stdout)["parts"] == 2

    assert b"Cutting 2 edges" in seen


def test_the_doctor_passes_here_and_fails_with_a_broken_compiler(here, tmp_path):
    healthy, broken = here("doctor"), here("doctor", "--json", CXX=str(tmp_path / "absent"))

    assert healthy.returncode == 0 and "agree with plain torch" in healthy.stdout
    assert "C++ compiler" in error_of(broken)
    (failure,) = (check for check in json.loads(broken.stdout)["checks"] if check["status"] == "failed")
    assert "cannot run the C++ compiler" in failure["detail"]


def test_the_demo_warns_of_zigs_first_build(tmp_path, edges):
    done = fanin("demo", edges, CXX=f"{tmp_path / 'zig'} c++", FANIN_KERNEL_CACHE=str(tmp_path / "kernels"))

    assert "Zig builds its own C++ library" in done.stdout


def test_with_no_compiler_the_demo_says_what_to_install(tmp_path, edges):
    (tmp_path / "ziglang.py").touch()  # hides the package, if it is installed
    hidden = os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])

    done = fanin("demo", edges, PATH="", CXX="", PYTHONPATH=hidden, FANIN_KERNEL_CACHE=str(tmp_path / "kernels"))

    assert "no C++ compiler; run `apt-get install g++` or `pip install ziglang`" in error_of(done)


def test_a_service_gives_arrow_the_allocator_that_it_trims():
    reporting = (
        "import signal, sys, fanin_service.cli\n"
        "signal.signal(signal.SIGUSR1, lambda *_: "
        "print(sys.modules['pyarrow'].default_memory_pool().backend_name, flush=True))\n"
        "fanin_service.cli.main()"
    )
    with ServiceProcess("--log-level", "error", command=[sys.executable, "-c", reporting]) as service:
        service.process.send_signal(signal.SIGUSR1)
        assert service.process.stdout.readline() == "system\n"
