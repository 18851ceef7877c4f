"""Targets that note which kernels a program asks for, and run none. So they need not be this machine's hardware."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fanin_kernels.targets.card import HostCard
from fanin_kernels.targets.cpu import INSTRUCTION_SETS, CpuTarget
from fanin_kernels.targets.cuda import CudaTarget
from fanin_kernels.targets.target import Target
from fanin_kernels.toolchain import nvrtc


class Recorder(Target):
    """Its thresholds are 0, so that a tiny graph reaches the kernels of a large one."""

    name: str
    sources: set[str]

    @abstractmethod
    def compile(self, source: str) -> Path:
        """Put the kernel in the cache, where the real target will look for it."""

    def describe(self) -> str:
        return self.name

    def launch(self, kernel: int, reads: list[Tensor], writes: list[Tensor], *arguments: Any, **named: Any) -> None:
        for tensor in writes:
            tensor.zero_()  # a later step may take it for ids

    def _load(self, source: str) -> int:
        self.sources.add(source)
        return 0


class CpuRecorder(Recorder, CpuTarget):
    def __init__(self, name: str) -> None:
        CpuTarget.__init__(self, INSTRUCTION_SETS[name])
        self.name, self.sources = name, set()
        self.cluster_from_bytes = self.cluster_from_degree = self.sweeps_from_degree = self.leans_firmly_from_edges = 0
        self.reorders_after_walks = self.sweeps_from_edges = 1

    def compile(self, source: str) -> Path:
        return Path(self.build(source))


class CudaRecorder(Recorder, CudaTarget):
    def __init__(self, name: str) -> None:
        CudaTarget.__init__(self, torch.device("cpu"), card=HostCard())
        self.name, self.sources = name, set()
        self.cluster_from_bytes = self.cluster_from_degree = 0

    def compile(self, source: str) -> Path:
        return nvrtc.build_nearest(source, self.architecture())

    def architecture(self) -> str:
        return self.name
