"""One call of an accelerated module: what it has deferred, and whether any of that was left to PyG."""

import contextvars
import linecache
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

import fanin.errors
from fanin.errors import InvalidArgument
from fanin.lazy.values import Value

COUNTED = "it computes with the number of nodes or edges, which changes as the graph grows"

_LIBRARIES = tuple(os.path.dirname(module.__file__ or "") + os.sep for module in (fanin.errors, torch))


class Unsupported(Exception):
    """One torch call has no deferred form. Its operands are computed, and torch runs it."""


class Untraceable(Exception):
    """The whole layer must run again, on PyG's own code."""


class Scope:
    def __init__(self, module: nn.Module, recent: list[Any] | None) -> None:
        self.module = module
        self.outer = current.get()
        self.is_layer = recent is not None
        self.recent = recent or []  # the edges of the layer's last call, which this one may make again
        self.used: list[Any] = []
        self.made: list[weakref.ref[Any]] = []
        self.has_walked = False
        self.has_new_edges = False  # that no earlier call or layer has had
        self.numbers = 0  # that PyG would have written by edge, or three for each that it would have scattered
        self.has_edges = False
        self.keeps_attention = False  # it is returned, and so must be a step of the result's autograd graph
        self.inputs: list[Tensor] = []  # the caller's, who may change them before backward
        self.fallback: str | None = None
        self.on_step: Callable[[Value], None] | None = self.outer.on_step if self.outer else None
        self._versions: dict[int, tuple[Tensor, int]] = {}

    def falls_back(self, why: str) -> None:
        self.fallback = self.fallback or f"{why}{_location(_callers())}"

    def watch(self, x: Tensor) -> None:
        """Nothing is copied when a call is deferred, so its tensors must not change before it runs."""
        if id(x) not in self._versions and not x.is_inference():
            self._versions[id(x)] = x, x._version

    def check_unchanged(self, bindings: tuple[Any, ...]) -> None:
        for binding in bindings:
            if (seen := self._versions.get(id(binding))) and seen[0]._version != seen[1]:
                raise Untraceable("a tensor is changed in place after its rows are gathered")


current: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("pyg scope", default=None)


def refusal(why: str) -> InvalidArgument:
    """For a model that is being called on a live graph. It names the innermost module that is running."""
    outermost = current.get()
    if outermost is None:
        return InvalidArgument(
            f"{why}; lazy values work only within the forward of a model after fanin.pyg.accelerate(model)"
        )
    while outermost.outer:
        outermost = outermost.outer
    names = {id(module): name for name, module in outermost.module.named_modules()}
    running = (
        frame.f_locals.get("self") for frame, _ in _callers() if not frame.f_code.co_filename.startswith(_LIBRARIES[0])
    )
    module = next((each for each in running if id(each) in names), outermost.module)
    return InvalidArgument(f"cannot deploy {describe(names[id(module)], module)}: {why}{_location(_callers())}")


def describe(name: str, module: object) -> str:
    kind = type(module).__name__
    return f"the layer {name!r} ({kind})" if name else kind


def explain(error: Exception) -> str:
    frames, step = [], error.__traceback__
    while step:
        frames.append((step.tb_frame, step.tb_lineno))
        step = step.tb_next
    return f"{error}{_location(reversed(frames))}"


def _callers() -> Iterator[tuple[FrameType, int]]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame, frame.f_lineno
        frame = frame.f_back


def _location(frames: Iterator[tuple[FrameType, int]]) -> str:
    """The innermost line that is PyG's or the user's."""
    for frame, number in frames:
        if not (path := frame.f_code.co_filename).startswith(_LIBRARIES):
            text = linecache.getline(path, number).strip()
            return f", at {path}, line {number}" + (f": `{text}`" if text else "")
    return ""
