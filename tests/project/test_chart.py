"""The Helm chart, rendered, and its containers' commands run as processes on loopback. No cluster is used."""

import contextlib
import fcntl
import os
import re
import shlex
import shutil
import subprocess
import sys

import httpx
import pytest

pytest.importorskip("fastapi")
pytest.importorskip("trustme")
pytest.importorskip("yaml")

import trustme
import yaml

import fanin
from fanin_service.settings import Settings
from tests.support import ledger
from tests.support.machine import ROOT
from tests.support.outages import free_port
from tests.support.waiting import wait_until

CHART, PAGE = ROOT / "deploy/chart", (ROOT / "docs/kubernetes.md").read_text()
EVERYTHING = "gpus=2,tls.secret=fanin-tls,primary.restore=latest,runtimeClassName=nvidia,nodeSelector.pool=gpu"


def helm(*arguments):
    if not shutil.which("helm"):
        pytest.skip("Helm is not installed")
    return subprocess.run(["helm", *arguments, CHART, "--set", "image=fanin:cpu"], capture_output=True, text=True)


def render(*settings):
    """By kind and name."""
    done = helm("template", "fanin", "--namespace", "shop", *(f"--set={each}" for each in settings))
    assert done.returncode == 0, done.stderr
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(done.stdout) if each}


def manual_settings(heading):
    """Those of the first upgrade in that section."""
    section = PAGE.partition(f"\n## {heading}\n")[2].replace("\\\n", " ")
    return re.findall(r"--set (\S+)", re.search(r"helm upgrade .*", section)[0])


def pods(objects):
    """Each pod's template, by role."""
    specs = [each["spec"] for (kind, _), each in objects.items() if kind in ("StatefulSet", "CronJob")]
    templates = [spec.get("jobTemplate", {"spec": spec})["spec"]["template"] for spec in specs]
    return {each["metadata"]["labels"]["app.kubernetes.io/component"]: each for each in templates}


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}


class Node:
    """Does a kubelet's part. A volume is a folder, and a Service is a pair of loopback ports with one pod behind it."""

    def __init__(self, root, stack):
        self.root, self._stack = root, stack
        self._ports = {role: {"8000": free_port(), "8815": free_port()} for role in ("primary", "replica")}
        (shutil.copytree(ROOT / "deploy/image", root / "image") / "kernels").mkdir()
        (root / "bin").mkdir()
        for name, arguments in (("python", ""), ("fanin", "-m fanin_service")):
            (root / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"')
            (root / "bin" / name).chmod(0o755)
        certificate = (authority := trustme.CA()).issue_cert("127.0.0.1")
        blobs = certificate.cert_chain_pems[0], certificate.private_key_pem, authority.cert_pem
        self._secrets = {
            "fanin-keys": {"api-key": "writer", "read-api-key": "reader"},
            "fanin-tls": {k: x.bytes().decode() for k, x in zip(("tls.crt", "tls.key", "ca.crt"), blobs, strict=True)},
        }
        authority.cert_pem.write_to_path(root / "ca.pem")

    def install(self, *settings):
        self.objects = render(*settings)
        self.pods = pods(self.objects)
        for kind, name in self.objects:
            if kind == "PersistentVolumeClaim":
                (self.root / name).mkdir(exist_ok=True)

    def start(self, role):
        spec = self.pods[role]["spec"]
        for container in spec.get("initContainers", []):
            assert self._launch(role, container).wait() == 0
        process = self._launch(role, spec["containers"][0])
        if "startupProbe" in spec["containers"][0]:
            wait_until(lambda: process.poll() is not None or self.probe(role, "startup") == 200)
            assert process.poll() is None
        return process

    def probe(self, role, kind):
        container = self.pods[role]["spec"]["containers"][0]
        get = container[f"{kind}Probe"]["httpGet"]
        url = f"{get['scheme'].lower()}://127.0.0.1:{self._port(role, get['port'])}{get['path']}"
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(url, verify=False).status_code

    def url(self, role, scheme, port="rest"):
        (target,) = [x for x in self.objects["Service", f"fanin-{role}"]["spec"]["ports"] if x["name"] == port]
        return f"{scheme}://127.0.0.1:{self._port(role, target['targetPort'])}"

    def connect(self, role, scheme, port="rest", key="writer"):
        wait_until(lambda: self.probe(role, "readiness") == 200)
        client = fanin.connect(self.url(role, scheme, port), api_key=key, ca_file=self.root / "ca.pem")
        return self._stack.enter_context(client)

    def _port(self, role, name):
        (port,) = [x["containerPort"] for x in self.pods[role]["spec"]["containers"][0]["ports"] if x["name"] == name]
        return self._ports[role][str(port)]

    def _volume(self, role, name):
        volume = next((each for each in self.pods[role]["spec"]["volumes"] if each["name"] == name), None)
        if volume and "persistentVolumeClaim" in volume:
            folder = self.root / volume["persistentVolumeClaim"]["claimName"]
            assert folder.is_dir()
            return folder
        if volume is None:
            spec = self.objects["StatefulSet", f"fanin-{role}"]["spec"]
            assert name in [each["metadata"]["name"] for each in spec["volumeClaimTemplates"]]
            (folder := self.root / f"{name}-fanin-{role}-{spec['ordinals']['start']}").mkdir(exist_ok=True)
            return folder
        (folder := self.root / f"{role}-{name}").mkdir(exist_ok=True)
        if secret := volume.get("secret"):
            held = self._secrets[secret["secretName"]]
            for item in secret.get("items") or [{"key": key, "path": key} for key in held]:
                (folder / item["path"]).write_text(held[item["key"]])
        return folder

    def _launch(self, role, container):
        mounts = {each["mountPath"]: self._volume(role, each["name"]) for each in container["volumeMounts"]}
        mounts["/opt/fanin"] = self.root / "image"

        def local(text):
            if text.startswith("/"):  # nothing else is there, or can be written
                (mount,) = [each for each in mounts if f"{text}/".startswith(f"{each}/")]
                return f"{mounts[mount]}{text.removeprefix(mount)}"
            if "://" in text:
                scheme, behind, port = re.fullmatch(r"(\w+)://fanin-(\w+)\.shop\.svc:(\d+)", text).groups()
                (name,) = [
                    each["name"]
                    for each in self.objects["Service", f"fanin-{behind}"]["spec"]["ports"]
                    if each["port"] == int(port)
                ]
                return self.url(behind, scheme, name)
            return str({"0.0.0.0": "127.0.0.1", **self._ports.get(role, {})}.get(text, text))

        environment = {name: x for name, x in os.environ.items() if not name.startswith("FANIN_")}
        environment |= {"PATH": f"{self.root / 'bin'}:{os.environ['PATH']}"}
        for each in container.get("env", []):
            secret = each.get("valueFrom", {}).get("secretKeyRef")
            environment[each["name"]] = self._secrets[secret["name"]][secret["key"]] if secret else local(each["value"])
        if "FANIN_KERNEL_CACHE" in environment.keys() & os.environ.keys():  # for the image's precompiled kernels
            environment["FANIN_KERNEL_CACHE"] = os.environ["FANIN_KERNEL_CACHE"]
        entry_point = yaml.safe_load(re.search(r"^ENTRYPOINT (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1])
        command = [*container.get("command", entry_point), *container.get("args", [])]
        process = self._stack.enter_context(subprocess.Popen(list(map(local, command)), env=environment))
        self._stack.callback(process.kill)
        return process


@pytest.fixture
def node(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Node(tmp_path, stack)


@pytest.mark.parametrize("settings", ["gpus=0", EVERYTHING, "replicas.count=0,snapshots.schedule="])
def test_the_chart_passes_helms_lint(settings):
    done = helm("lint", "--strict", "--set", settings)

    assert done.returncode == 0, done.stdout


def test_each_selector_finds_its_own_pods_and_each_pod_is_confined():
    templates = pods(objects := render(EVERYTHING))

    assert sorted(objects) == [
        ("CronJob", "fanin-snapshots"),
        ("PersistentVolumeClaim", "fanin-primary"),
        ("PersistentVolumeClaim", "fanin-snapshots"),
        ("PodDisruptionBudget", "fanin-replica"),
        *((kind, f"fanin-{role}") for kind in ("Service", "StatefulSet") for role in ("primary", "replica")),
    ]
    for (kind, name), each in objects.items():
        if kind == "PersistentVolumeClaim":
            assert each["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}
        elif kind != "CronJob":
            labels = each["spec"]["selector"].get("matchLabels", each["spec"]["selector"]).items()
            assert [f"fanin-{role}" for role, x in templates.items() if labels <= x["metadata"]["labels"].items()] == [
                name
            ]
    for spec in (each["spec"] for each in templates.values()):
        assert spec["enableServiceLinks"] is spec["automountServiceAccountToken"] is False
        assert f"USER {spec['securityContext']['runAsUser']}:" in (ROOT / "Dockerfile").read_text()
        assert all(x["securityContext"]["readOnlyRootFilesystem"] for x in spec["containers"])
    assert "FANIN_API_KEY" not in variables(templates["snapshots"])


def test_gpus_go_to_the_servers_and_not_to_the_job():
    def devices(*settings):
        return {
            role: (
                variables(pod).get("FANIN_DEVICE"),
                pod["spec"]["containers"][0]["resources"].get("limits", {}).get("nvidia.com/gpu"),
            )
            for role, pod in pods(render(*settings)).items()
        }

    assert devices() == {"primary": ("cpu", None), "replica": ("cpu", None), "snapshots": (None, None)}
    assert devices("gpus=1") == {"primary": ("cuda", 1), "replica": ("cuda", 1), "snapshots": (None, None)}


@pytest.mark.parametrize(
    ("settings", "drain"), [([], Settings.drain_timeout), (["env.FANIN_DRAIN_TIMEOUT=90.5"], 90.5)]
)
def test_a_pod_is_given_time_to_drain(settings, drain):
    spec = pods(render(*settings))["replica"]["spec"]
    _, pause = spec["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]

    assert spec["terminationGracePeriodSeconds"] > int(pause) + drain


def test_a_large_number_in_a_values_file_keeps_its_digits(tmp_path):
    (values := tmp_path / "values.yaml").write_text("env: {FANIN_MEMORY_LIMIT: 8000000000}")

    assert 'value: "8000000000"' in helm("template", "--values", values, "fanin").stdout


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("replica.count=3", "replica"),
        ("snapshots.keep=0", "keep"),
        ("primary.restore=yesterday", "restore"),
        ("env.FANIN_FOLLOW=x", "which the chart looks after"),
        ("env.FANIN_API_KEY=x", "which the chart looks after"),
        ("primary.volume.claim=data-fanin-replica-1", "still a replica's volume"),
    ],
)
def test_mistaken_values_are_refused(settings, message):
    done = helm("template", "fanin", "--set", settings)

    assert done.returncode != 0 and message in done.stderr


def test_the_manual_has_every_value_and_no_other():
    def names(values):
        for name, value in values.items():
            is_group = name in ("tls", "primary", "replicas", "snapshots", "volume")
            yield from (f"{name}.{each}" for each in names(value)) if is_group else [name]

    rows = re.findall(r"^\| (`.*?) \|", PAGE.partition("\n## Values\n")[2].partition("\n## ")[0], re.MULTILINE)

    assert set(re.findall(r"`(.*?)`", " ".join(rows))) == set(
        names(yaml.safe_load((CHART / "values.yaml").read_text()))
    )


def test_a_replica_follows_outlives_its_primary_and_is_promoted_as_the_manual_says(node):
    settings = ["env.FANIN_ALLOWED_HOSTS=shop.example"]
    node.install(*settings)
    replica = node.start("replica")
    assert (node.probe("replica", "liveness"), node.probe("replica", "readiness")) == (200, 503)

    primary = node.start("primary")
    version = ledger.record(ledger.create(node.connect("primary", "http")), "a", 7)
    reader = node.connect("replica", "grpc", "flight", key="reader")
    wait_until(reader.graphs)
    assert reader.graph("ledger").run("sums", ["bank"], min_version=version)["pays"] == 7
    for role in ("primary", "replica"):
        hosts = [f"fanin-{role}.shop.svc:8000", f"fanin-{role}", "shop.example", "other.example"]
        url = f"{node.url(role, 'http')}/v1/info"
        statuses = [httpx.get(url, headers={"host": x, "authorization": "Bearer reader"}).status_code for x in hosts]
        assert statuses == [200, 200, 200, 403] and httpx.get(url).status_code == 401

    primary.kill()
    wait_until(lambda: reader.info()["following"]["problem"])
    assert node.probe("replica", "readiness") == 200

    before = node.pods["replica"]
    node.install(*settings, *manual_settings("Promoting a replica"))
    assert node.pods["replica"] == before  # so the other replicas are not restarted
    replica.terminate()
    assert replica.wait() == 0
    node.start("replica"), node.start("primary")
    version = ledger.record(node.connect("primary", "http").graph("ledger"), "b", 1)
    assert node.connect("replica", "http").graph("ledger").run("sums", ["bank"], min_version=version)["pays"] == 8


def test_the_job_keeps_the_newest_whole_snapshots_and_one_is_restored_as_the_manual_says(node):
    def snapshots():
        return sorted(path.parent.name for path in folder.glob("*/graphs*"))

    settings, folder = ["tls.secret=fanin-tls", "snapshots.keep=2"], node.root / "fanin-snapshots"
    node.install(*settings)
    old = ["20200101T000000Z", "20200102T000000Z"]
    for path in (*(f"{name}/graphs" for name in old), "20200103T000000Z/graphs.unfinished", "lost+found"):
        (folder / path).mkdir(parents=True)
    assert node.start("snapshots").wait() != 0 and snapshots() == old  # there is no primary

    primary, _ = node.start("primary"), node.start("replica")
    client = node.connect("primary", "https")
    assert node.start("snapshots").wait() == 0 and snapshots() == old  # it has no graphs

    ledger.record(g := ledger.create(client), "a", 1)
    assert node.start("snapshots").wait() == 0
    kept, new = snapshots()
    assert kept == old[1] and new > kept and (folder / "lost+found").exists()
    ledger.record(g, "mistake", 1)
    replica = node.connect("replica", "https")
    wait_until(lambda: replica.graphs() and "mistake" in replica.graph("ledger").keys["account"])

    node.install(*settings, *manual_settings("Restoring a snapshot"), f"primary.restore={new}")
    primary.terminate()
    assert primary.wait() == 0
    node.start("primary")
    assert ledger.accounts(node.connect("primary", "https").graph("ledger")) == {"a"}
    wait_until(lambda: replica.info()["following"]["copies"] == 2)
    assert ledger.accounts(replica.graph("ledger")) == {"a"}


def script(*arguments):
    command = [sys.executable, ROOT / "deploy/image/snapshots.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env={"PATH": ""})


def test_a_restore_takes_only_a_whole_snapshot_and_replaces_no_data(tmp_path):
    data, names = tmp_path / "data", ["20200101T000000Z", "20200102T000000Z", "20200103T000000Z"]
    for name, inner in zip(names, ("graphs", "graphs", "graphs.unfinished"), strict=True):
        (tmp_path / name / inner / name).mkdir(parents=True)
    (data / "graphs.unfinished/interrupted").mkdir(parents=True)

    refused = script("restore", tmp_path, names[2], data)
    assert refused.returncode == 1 and refused.stderr.endswith(f"whole snapshots: {names[0]} {names[1]}\n")
    for name in ("latest", names[0]):
        assert script("restore", tmp_path, name, data).returncode == 0
        assert list(data.glob("*/*")) == [data / "graphs" / names[1]]


def test_a_second_job_leaves_the_first_ones_snapshot_alone(tmp_path):
    (begun := tmp_path / "20200101T000000Z/graphs.unfinished").mkdir(parents=True)
    with (tmp_path / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        done = script("take", tmp_path, "1")

    assert done.returncode == 1 and "another snapshot" in done.stderr and begun.exists()
