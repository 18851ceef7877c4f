"""The extra `compiler`. Zig first builds its own C++ library, for a minute or more, so `dev` does not bring it."""

import os
import subprocess
import sys

import pytest

from fanin_kernels.errors import KernelUnavailable
from fanin_kernels.toolchain import host_compiler, zig
from tests.support.machine import ROOT

SCRIPT = """
import pytest, torch
import fanin
from fanin_kernels import extension, host_compiler
from tests import properties

assert "Zig" in host_compiler.try_out()
client = fanin.connect(device="cpu")
for check, seed in properties.CASES[::4]:
    check(client, seed)

# What the extension throws must reach Python, though torch has another C++ runtime.
with pytest.raises(RuntimeError, match="cannot load"):
    extension.ops().open_cuda_device("/absent", 0, False)
"""


def test_a_terminal_is_told_why_zig_takes_minutes(tmp_path, monkeypatch, capsys):
    (tmp_path / "zig").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "zig").chmod(0o755)
    monkeypatch.setenv("CXX", f"{tmp_path / 'zig'} c++")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)

    with pytest.raises(KernelUnavailable):
        host_compiler.build_library("never built", [], "", notice="Compiling.")

    assert capsys.readouterr().err == f"Compiling. {zig.NOTICE}\n"


@pytest.mark.skipif(not zig.command(), reason="ziglang is not installed")
def test_zig_alone_builds_the_extension_and_right_kernels(tmp_path):
    bare = os.environ | {"PATH": "", "CXX": "", "FANIN_KERNEL_CACHE": str(tmp_path)}

    subprocess.run([sys.executable, "-c", SCRIPT], cwd=ROOT, env=bare, check=True)

    assert {path.suffix for path in tmp_path.iterdir()} == {".so"}
