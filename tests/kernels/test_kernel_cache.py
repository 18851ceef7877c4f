import os
import subprocess
import sys

import numpy as np
import pytest

import fanin
from fanin import Client, ops
from fanin_kernels.errors import KernelUnavailable
from fanin_kernels.targets.cpu import CpuTarget
from fanin_kernels.toolchain import cache, extension, host_compiler
from fanin_service.engine import Engine


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    extension.load_all()
    monkeypatch.setenv("FANIN_KERNEL_CACHE", str(tmp_path))
    return tmp_path


def test_a_second_process_compiles_nothing():
    script = (
        "import fanin; client = fanin.connect();"
        "fanin.ops.copy_u_max(client.create_graph(([0], [1])), [1.0, 2.0]); print(client.info()['compilations'])"
    )

    counts = [int(subprocess.check_output([sys.executable, "-c", script])) for _ in range(2)]

    assert counts[1] == 0


def test_constants_and_widths_of_one_class_share_a_kernel(empty_cache):
    g = Client(Engine(CpuTarget())).create_graph(([0], [1]))

    for width, empty in ((1024, 2), (2048, 3), (4096, -1)):
        assert ops.copy_u_max(g, np.ones((2, width)), empty=empty)[:, -1].tolist() == [empty, 1]

    assert len(list(empty_cache.iterdir())) == 1


def test_a_compiler_failure_is_clear_and_leaves_the_cache_clean(empty_cache, monkeypatch):
    g = Client(Engine(CpuTarget())).create_graph(([0], [1]))
    with monkeypatch.context() as broken:
        broken.setenv("CXX", f"{host_compiler.command()[0]} -DReal=1")
        with pytest.raises(fanin.Unavailable, match=r"compiler .* failed .*error"):
            ops.copy_u_sum(g, [1.0, 2.0])

    assert list(empty_cache.iterdir()) == []
    assert ops.copy_u_sum(g, [1.0, 2.0]).tolist() == [0, 1]


def test_the_least_recently_used_files_leave_a_full_cache(empty_cache, monkeypatch):
    monkeypatch.setenv("FANIN_KERNEL_CACHE_MB", "2.5")
    paths = [cache.get_or_build([name], ".so", lambda path: path.write_bytes(bytes(2**20))) for name in "ab"]
    for age, path in enumerate(paths):
        os.utime(path, (age, age))
    (empty_cache / "notes.txt").write_bytes(bytes(2**22))
    cache.get_or_build(["a"], ".so", None)

    newest = cache.get_or_build(["c"], ".so", lambda path: path.write_bytes(bytes(2**20)))
    cache.trim(keep=newest)

    assert set(empty_cache.iterdir()) == {paths[0], newest, empty_cache / "notes.txt"}


def test_an_unwritable_cache_names_the_setting(empty_cache, monkeypatch):
    (empty_cache / "file").touch()
    monkeypatch.setenv("FANIN_KERNEL_CACHE", str(empty_cache / "file" / "kernels"))

    with pytest.raises(KernelUnavailable, match="FANIN_KERNEL_CACHE"):
        cache.get_or_build(["a"], ".so", None)


def test_a_kernel_that_does_not_load_here_is_built_again_beside_it(empty_cache, monkeypatch):
    def add_up():
        return ops.copy_u_sum(Client(Engine(CpuTarget())).create_graph(([0], [1])), [1.0, 2.0]).tolist()

    monkeypatch.setattr(cache, "_unloadable", set())
    add_up()
    (built,) = empty_cache.iterdir()
    foreign = empty_cache / "from another system" / built.name
    foreign.parent.mkdir()
    foreign.write_text("not for this loader")
    monkeypatch.setenv("FANIN_KERNEL_CACHE", str(foreign.parent))

    with monkeypatch.context() as broken, pytest.raises(fanin.Unavailable, match=f"cannot load .*{built.name}"):
        broken.setenv("CXX", "false")
        add_up()
    assert add_up() == [0, 1]
    assert foreign.read_text() == "not for this loader" and len(list(foreign.parent.iterdir())) == 2
