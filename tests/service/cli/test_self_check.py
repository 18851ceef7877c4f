"""A GPU is proven before it is trusted, and one that cannot be used is never passed over in silence."""

from unittest import mock

import pytest
import torch

import fanin
from fanin_kernels.errors import KernelUnavailable
from fanin_kernels.structure import device_structure
from fanin_kernels.targets import devices
from fanin_service import engine, self_check
from tests.support import emulator

TOO_OLD = "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver by ..."


@pytest.fixture
def plug_in(monkeypatch):
    def plug(gpu):
        monkeypatch.setattr(engine, "select_target", lambda name: devices.select_target(name) if name == "cpu" else gpu)
        return gpu

    return plug


def with_driver_error(monkeypatch, words):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", mock.Mock(side_effect=RuntimeError(words)))


def test_a_sound_gpu_is_checked_once_whatever_the_callers_modes(plug_in, monkeypatch):
    plug_in(emulator.EmulatedGpu())
    monkeypatch.setattr(self_check, "wrong_results", spy := mock.Mock(wraps=self_check.wrong_results))

    with torch.inference_mode(), torch.autocast("cpu"):
        assert [fanin.connect(device=name).info()["hardware"] for name in ("auto", "cuda")] == ["CUDA emulator"] * 2
    assert spy.call_count == 1


def with_wrong_sort(monkeypatch):
    sort = device_structure.sort_edges
    monkeypatch.setattr(device_structure, "sort_edges", lambda rows, *rest: sort(rows.flip(0), *rest))
    return emulator.EmulatedGpu(), "disagrees with the CPU on a sum over neighbours and its gradient"


def with_lost_merge(monkeypatch):
    (gpu := emulator.EmulatedGpu()).merge_fan_in = 1024  # its kernels merge 32 pieces at a time
    return gpu, "disagrees with the CPU on a sum over neighbours"


def with_no_kernel(monkeypatch):
    monkeypatch.setattr(gpu := emulator.EmulatedGpu(), "image", mock.Mock(side_effect=KernelUnavailable("no NVRTC")))
    return gpu, "no NVRTC"


@pytest.mark.parametrize("broken", [with_wrong_sort, with_lost_merge, with_no_kernel])
def test_auto_leaves_a_faulty_gpu_and_cuda_fails(plug_in, monkeypatch, broken):
    gpu, why = broken(monkeypatch)
    plug_in(gpu)

    with pytest.warns(RuntimeWarning, match=f"running on the CPU, since the GPU .* failed its check: .*{why}"):
        assert fanin.connect(device="auto").info()["hardware"] != "CUDA emulator"
    with pytest.raises(fanin.Unavailable, match=why):
        fanin.connect(device="cuda")


def test_a_driver_that_is_too_old_is_named(monkeypatch):
    with_driver_error(monkeypatch, TOO_OLD)
    why = r"too old \(found version 12040\); it needs a driver for CUDA 13.0"

    with pytest.warns(RuntimeWarning, match=why):
        assert fanin.connect(device="auto").info()["device"] == "cpu"
    with pytest.raises(fanin.Unavailable, match=why):
        fanin.connect(device="cuda")


@pytest.mark.filterwarnings("error")
def test_a_machine_with_no_gpu_gets_no_warning(monkeypatch):
    with_driver_error(monkeypatch, "Found no NVIDIA driver on your system. Please check that you have ...")

    assert fanin.connect(device="auto").info()["device"] == "cpu"


@pytest.mark.parametrize(
    ("words", "asked_for", "why"),
    [(TOO_OLD, "auto", "too old"), ("No CUDA GPUs are available", "cuda", "FANIN_DEVICE")],
)
def test_the_doctor_fails_where_a_gpu_is_wanted_and_unusable(monkeypatch, capsys, words, asked_for, why):
    diagnosis = pytest.importorskip("fanin_service.cli.diagnosis")
    with_driver_error(monkeypatch, words)
    monkeypatch.setenv("FANIN_DEVICE", asked_for)

    with pytest.raises(fanin.Unavailable, match="these checks failed: cuda"):
        diagnosis.diagnose(as_json=True)
    assert why in capsys.readouterr().out


def test_a_kernel_load_frees_torchs_cache_before_it_gives_up(monkeypatch):
    gpu, full = emulator.EmulatedGpu(), RuntimeError("CUDA error 2 (out of memory)")
    ops = mock.Mock(**{"load_cuda_kernel.side_effect": [full, 7, full, full]})
    monkeypatch.setattr("fanin_kernels.targets.cuda.extension.ops", lambda: ops)
    gpu.__dict__.update(_context=0, image=lambda source: b"cubin")
    monkeypatch.setattr(gpu.card, "free_cache", freed := mock.Mock())

    assert (gpu.kernel("one"), freed.call_count) == (7, 1)
    with pytest.raises(KernelUnavailable, match="out of memory"):
        gpu.kernel("another")
