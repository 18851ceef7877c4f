"""CUDA without a GPU: the real sources, tiling and launcher, over a stand-in driver."""

import ctypes
import functools
import threading
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

from fanin import Client
from fanin_kernels.targets.card import HostCard
from fanin_kernels.targets.cuda import CudaTarget
from fanin_kernels.toolchain import cache, extension, host_compiler
from fanin_service.engine import Engine

HERE = Path(__file__).parent
_CALL_OUTS = ["asan-instrumentation-with-call-threshold=0", "asan-stack=0", "asan-globals=0"]
_one_launch = threading.Lock()


class OnDevice(torch.Tensor):
    """Host memory that keeps CUDA's rules: it cannot meet a host tensor, or be read as NumPy."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name == "cpu" or (name == "to" and str(args[1]) == "cpu"):
            return args[0].as_subclass(torch.Tensor).clone()
        on_host = [x for x in tree_leaves((args, kwargs)) if type(x) is torch.Tensor and x.ndim and x.numel()]
        assert not on_host or name == "copy_", f"{function} mixes host and device tensors"
        assert name not in ("numpy", "__array__"), "host code reads device memory"
        assert "fanin" not in str(function), f"{function} reads device memory"
        return super().__torch_function__(function, types, args, kwargs)


@functools.cache
def _driver_path():
    headers = cache.sources_digest(cache.CSRC, "common")
    return host_compiler.build_library((HERE / "driver.cpp").read_text(), ["-O2", "-ldl"], headers, [f"-I{cache.CSRC}"])


@functools.cache
def _driver():
    driver = ctypes.CDLL(str(_driver_path()), mode=ctypes.RTLD_GLOBAL)  # the kernels call into it
    driver.emulator_allow.argtypes = ctypes.c_size_t, ctypes.c_size_t
    return driver


class EmulatedCard(HostCard):
    def holds(self, tensor):
        return isinstance(tensor, OnDevice)

    def empty(self, shape, dtype):
        tensor = torch.empty(shape, dtype=dtype)
        tensor.untyped_storage().fill_(0xFF)  # NaN, so that an unwritten result shows
        return tensor.as_subclass(OnDevice)


class EmulatedGpu(CudaTarget):
    def __init__(self, csrc=cache.CSRC, table=None, card=None):
        super().__init__(torch.device("cpu"), table, card or EmulatedCard())
        self._csrc = csrc

    def describe(self):
        return "CUDA emulator"

    def open_driver(self):
        _driver()
        return extension.ops().open_cuda_device(str(_driver_path()), 0, False)

    def image(self, source):
        flags = ["-O1", "-w", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-exceptions", "-fno-gnu-unique"]
        flags += [
            "-fsanitize=kernel-address",
            *(f"--param={option}" for option in _CALL_OUTS),
            "-nostdlib",
            "-lm",
            "-lc",
            "-lgcc",
        ]
        headers = cache.sources_digest(self._csrc, "common", "cuda")
        library = host_compiler.build_library(
            (HERE / "simt.h").read_text() + source, flags, headers, [f"-I{self._csrc}"]
        )
        return bytes(library) + b"\0"

    def launch(self, kernel, reads, writes, *arguments):
        assert all(self.holds(x) or not x.numel() for x in (*reads, *writes))
        self.launch_on(kernel, reads, writes, *arguments)

    def launch_on(self, kernel, reads, writes, *arguments):
        with _one_launch:
            for tensor in (*reads, *writes):
                assert tensor.is_contiguous()
                _driver().emulator_allow(tensor.data_ptr(), tensor.nbytes)
            super().launch(kernel, reads, writes, *arguments)


shared_gpu = functools.cache(EmulatedGpu)


def connect(csrc=cache.CSRC, table=None):
    return Client(Engine(shared_gpu(csrc, table)))
