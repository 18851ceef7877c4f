"""The image's scripts, the compose files and the monitoring, each against the real service. No image is built."""

import contextlib
import inspect
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time

import httpx
import numpy as np
import pytest

pytest.importorskip("typer")
pytest.importorskip("trustme")

import trustme
import typer

import fanin
from fanin.transport import remote
from fanin_kernels import host_memory
from fanin_kernels.toolchain import cache
from fanin_service.cli.application import app, serve
from fanin_service.cli.process import ServiceProcess
from fanin_service.settings import Settings
from tests.support.machine import ROOT

DEPLOY = ROOT / "deploy"
PANELS = json.loads((DEPLOY / "grafana/dashboards/fanin.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def run_a_program(url, **options):
    """A program's metrics appear with its first run."""
    with fanin.connect(url, **options) as client:
        g = client.create_graph(([0], [1]), name="shop")
        g.ndata["x"] = np.float32([1, 2])
        g.deploy("p", g.ndata["x"])
        g.run("p", [1])


@pytest.fixture
def tls(tmp_path):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    certificate = authority.issue_cert("fanin.example", "localhost")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    return {"FANIN_TLS_CERT": str(tmp_path / "cert.pem"), "FANIN_TLS_KEY": str(tmp_path / "key.pem")}


@pytest.fixture
def compose(tmp_path):
    """Gives the resolved services, for the text of an `.env`."""
    commands = (["docker-compose"], ["docker", "compose"])
    works = (
        c for c in commands if shutil.which(c[0]) and not subprocess.call([*c, "version"], stderr=subprocess.DEVNULL)
    )
    if not (command := next(works, None)):
        pytest.skip("Docker Compose is not installed")
    folder = shutil.copytree(DEPLOY, tmp_path / "deploy", ignore=shutil.ignore_patterns(".env", "secrets"))

    def resolve(dotenv=""):
        (folder / ".env").write_text(dotenv)
        environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        text = subprocess.check_output([*command, "config", "--format", "json"], cwd=folder, env=environment)
        return json.loads(text)["services"]

    return resolve


def test_the_variables_that_are_set_are_those_the_service_reads():
    files = [ROOT / "Dockerfile", DEPLOY / ".env.example", *DEPLOY.glob("compose*"), *DEPLOY.glob("image/*.*")]
    named = {name for path in files for name in re.findall(r"\bFANIN_\w+", path.read_text())}
    read = {option.envvar for option in typer.main.get_command(app).commands["serve"].params}
    keys = re.findall(r'_secret\("(\w+)"\)', inspect.getsource(serve))
    read |= {*keys, *(f"{key}_FILE" for key in keys), *re.findall(r"FANIN_\w+", inspect.getsource(cache))}
    read |= set(re.findall(r"FANIN_\w+", inspect.getsource(host_memory)))
    read |= set(re.findall(r"FANIN_\w+", inspect.getsource(remote)))  # a replica is a client too

    assert named == read


def test_by_default_compose_runs_fanin_alone_on_loopback(compose):
    ((name, service),) = compose().items()

    assert (name, service["build"]["target"], service["restart"]) == ("fanin", "cpu", "unless-stopped")
    assert [(port["host_ip"], port["target"]) for port in service["ports"]] == [
        ("127.0.0.1", 8000),
        ("127.0.0.1", 8815),
    ]
    assert float(service["stop_grace_period"].removesuffix("s")) > Settings.drain_timeout
    assert compose("FANIN_DRAIN_TIMEOUT=45")["fanin"]["stop_grace_period"] == "55s"
    assert ("volume", "/data") in [(volume["type"], volume["target"]) for volume in service["volumes"]]
    assert {name for name, value in service["environment"].items() if value} == {"FANIN_DEVICE"}


def test_every_line_of_the_example_takes_effect(compose):
    lines = re.findall(r"^#(\w+)=(.*)", (DEPLOY / ".env.example").read_text(), re.MULTILINE)
    settings = {name: value if value and name != "GPU" else f"my-{name}" for name, value in lines}
    settings |= {name: str(40000 + i) for i, name in enumerate(settings) if name.endswith("_PORT")}
    settings["PUBLISH_ADDRESS"] = "127.0.0.2"

    services = compose("".join(f"{name}={value}\n" for name, value in settings.items()))

    assert set(services) == {"fanin", "prometheus", "grafana", "worker", "replica"}
    assert services["replica"]["image"] == services["fanin"]["image"]
    assert services["replica"]["environment"]["FANIN_DEVICE"] == "cuda"
    assert services["fanin"]["build"]["target"] == services["fanin"]["environment"]["FANIN_DEVICE"] == "cuda"
    for name, value in settings.items():
        if name.startswith("FANIN_"):
            assert services["fanin"]["environment"][name] == value
        elif name == "WORKERS":
            assert services["worker"]["scale"] == int(value)
        elif not name.startswith("COMPOSE_"):
            assert f'"{value}"' in json.dumps(services), name
    mounts = [volume for service in services.values() for volume in service["volumes"] if volume["type"] == "bind"]
    assert all(os.path.isdir(mount["source"]) for mount in mounts if mount["target"] != "/secrets")


def test_workers_meet_on_a_network_of_their_own(compose):
    service, worker = map(compose("COMPOSE_PROFILES=workers\nWORKERS=3").get, ("fanin", "worker"))

    assert service["environment"]["FANIN_COORDINATOR"] == worker["environment"]["FANIN_COORDINATOR"]
    assert worker["environment"]["FANIN_COORDINATOR"].split(":")[0] in service["networks"]["workers"]["aliases"]
    assert (worker["command"], worker["scale"], list(worker["networks"])) == (["worker"], 3, ["workers"])
    assert "ports" not in worker and len(service["ports"]) == 2


def test_the_replica_has_the_primarys_settings_and_a_volume_and_ports_of_its_own(compose):
    def both(dotenv=""):
        return map(compose(f"COMPOSE_PROFILES=replica\n{dotenv}").get, ("fanin", "replica"))

    def given(service):
        return {name: value for name, value in service["environment"].items() if value}

    primary, replica = both("FANIN_READ_API_KEY=r\nFANIN_ALLOWED_HOSTS=shop.example")

    assert given(replica) == given(primary) | {"FANIN_FOLLOW": "http://fanin:8000"}
    assert given(primary)["FANIN_ALLOWED_HOSTS"] == "shop.example,fanin,replica"
    assert [each["source"] for x in (primary, replica) for each in x["volumes"] if each["target"] == "/data"] == [
        "data",
        "replica",
    ]
    assert [(port["host_ip"], port["published"]) for port in replica["ports"]] == [
        ("127.0.0.1", "8001"),
        ("127.0.0.1", "8816"),
    ]
    assert [given(x).get("FANIN_FOLLOW") for x in both("FANIN_TLS_CERT=c")] == [None, "https://fanin:8000"]
    assert [given(x).get("FANIN_FOLLOW") for x in both("FANIN_FOLLOW=")] == [None, None]


@pytest.mark.parametrize(
    ("dotenv", "key"), [("", ""), ("FANIN_API_KEY=w", "w"), ("FANIN_API_KEY=w\nFANIN_READ_API_KEY=r", "r")]
)
def test_prometheus_is_given_the_weakest_key(compose, dotenv, key):
    assert compose(f"COMPOSE_PROFILES=monitoring\n{dotenv}")["prometheus"]["environment"]["SCRAPE_KEY"] == key


def test_the_entry_point_brings_an_old_volume_up_to_date(tmp_path):
    image, volume = tmp_path / "image", tmp_path / "volume"
    shutil.copytree(DEPLOY / "image", image)
    (image / "kernels").mkdir()
    (image / "fanin").write_text('#!/bin/sh\necho $$ "$@"')
    (image / "fanin").chmod(0o755)
    environment = {"PATH": f"{image}:{os.environ['PATH']}", "FANIN_KERNEL_CACHE": str(volume)}

    def start():
        with subprocess.Popen(["sh", image / "entrypoint.sh", "serve"], env=environment, stdout=subprocess.PIPE) as run:
            assert run.stdout.read().split() == [b"%d" % run.pid, b"serve"]  # the same process, so signals arrive
        return {path.name: path.read_text() for path in volume.iterdir()}

    (image / "kernels/old.so").write_text("kernel")
    assert start() == {"old.so": "kernel"}

    (volume / "own.so").write_text("compiled later")
    (image / "kernels/old.so").rename(image / "kernels/new.so")
    assert start() == {"new.so": "kernel", "own.so": "compiled later"}


@pytest.mark.parametrize("secure", [False, True])
def test_the_health_check_follows_the_service(secure, tls):
    def check(process, **environment):
        command = [sys.executable, DEPLOY / "image/healthcheck.py", str(process)]
        return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)

    port, settings = str(free_port()), {**tls, "FANIN_API_KEY": "secret"} if secure else {}
    with ServiceProcess("--port", port, "--flight-port", 0, environment=settings) as service:
        assert check(service.process.pid, **settings, FANIN_PORT="0").returncode == 0  # by its flag
        assert check(os.getpid(), **settings, FANIN_PORT=port).returncode == 0

    stopped = check(os.getpid(), **settings, FANIN_PORT=port)
    assert (stopped.returncode, stopped.stdout[:9]) == (1, "no answer")


def test_the_dashboard_and_the_service_name_the_same_metrics(http, url):
    run_a_program(url)
    served = set(re.findall(r"^(\w+)[ {]", http.get("/metrics").text, re.MULTILINE))
    shown = set(re.findall(r"\b(?:fanin|process)_\w+", " ".join(QUERIES)))

    def families(names):
        return {re.sub(r"_(bucket|sum|count)$", "", name) for name in names if name.startswith("fanin_")}

    assert shown <= served
    assert families(shown) == families(served)


@pytest.mark.skipif(not shutil.which("prometheus"), reason="Prometheus is not installed")
@pytest.mark.parametrize("secure", [False, True])
def test_prometheus_answers_every_query_of_the_dashboard(secure, tls, tmp_path):
    folder = shutil.copytree(DEPLOY / "prometheus", tmp_path / "prometheus")
    (folder / "prometheus.yml").write_text((folder / "prometheus.yml").read_text().replace("15s", "1s"))
    (tmp_path / "read-key").write_text("reader\n")
    settings = {**tls, "FANIN_API_KEY": "writer", "FANIN_READ_API_KEY_FILE": str(tmp_path / "read-key")}
    scrape = {"SCRAPE_TLS": "on", "SCRAPE_KEY_FILE": str(tmp_path / "read-key")} if secure else {}

    with contextlib.ExitStack() as stack:
        service = stack.enter_context(ServiceProcess(environment=settings if secure else {}))
        named, trusted = service.url.replace("127.0.0.1", "localhost"), str(tmp_path / "ca.pem")
        run_a_program(named, api_key="writer", ca_file=trusted)
        following = {"FANIN_FOLLOW": named, **(settings | {"FANIN_CA_FILE": trusted} if secure else {})}
        scrape["SCRAPE_REPLICA"] = stack.enter_context(ServiceProcess(environment=following)).url.partition("//")[2]
        httpx.get(f"{service.url}/v1/info", headers={"authorization": "Bearer reader"}, verify=False).raise_for_status()
        address = f"127.0.0.1:{free_port()}"
        command = ["sh", folder / "start.sh", f"--web.listen-address={address}", f"--storage.tsdb.path={tmp_path}/db"]
        scrape |= {"SCRAPE_ADDRESS": service.url.partition("//")[2], "TMPDIR": str(tmp_path)}
        prometheus = stack.enter_context(subprocess.Popen(command, env=os.environ | scrape))
        stack.callback(prometheus.terminate)

        def answers(query):
            with contextlib.suppress(httpx.ConnectError):
                query = query.replace("$__rate_interval", "1m")
                reply = httpx.get(f"http://{address}/api/v1/query", params={"query": query})
                assert reply.status_code in (200, 503), reply.text
                return reply.is_success and reply.json()["data"]["result"]

        waiting = [*QUERIES, "sum(fanin_ready) == 2", "fanin_replicas == 1", "fanin_replica_copies_total == 1"]
        deadline = time.monotonic() + 120
        while waiting := [query for query in waiting if not answers(query)]:
            assert prometheus.poll() is None and time.monotonic() < deadline, waiting
            time.sleep(1)
