"""An emulated GPU that counts what crosses the bus, checks how streams share memory, and replays captured work.

Its tensors are seen below autograd, so a backward pass is watched too. Their device is `cpu:0`, and the host's `cpu`.
"""

import contextlib
import functools
import threading
import weakref
from collections import Counter

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from fanin import arrays
from tests.support.emulator import EmulatedCard, EmulatedGpu

DEVICE = torch.device("cpu", 0)
aten = torch.ops.aten
# On a GPU, each of these makes the host wait.
_READ_BY_HOST = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.is_nonzero, aten.bincount, aten._unique2}


class Stream:
    def __init__(self, urgent=False):
        self.urgent, self.issued, self.finished = urgent, 0, 0


class Memory:
    """What is known of one allocation."""

    def __init__(self, stream):
        self.owner, self.noted, self.writer, self.written_at = stream, set(), stream, 0


class Watched(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, plain, card):
        layout = {"strides": plain.stride(), "storage_offset": plain.storage_offset()}
        tensor = cls._make_wrapper_subclass(cls, plain.shape, **layout, dtype=plain.dtype, device=DEVICE)
        tensor.plain, tensor.card = plain, card
        return tensor

    def __repr__(self):
        return f"Watched({self.plain})"

    def data_ptr(self):
        return self.plain.data_ptr()

    def untyped_storage(self):
        return self.plain.untyped_storage()

    def tolist(self):
        return self.cpu().tolist()

    def cpu(self):
        return aten._to_copy.default(self, device=torch.device("cpu"))

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        card = next(x.card for x in tensors if isinstance(x, Watched))
        plain_args, plain_kwargs = tree_map_only(Watched, lambda x: x.plain, (args, kwargs))
        leaves = function is aten._to_copy.default and kwargs.get("device", DEVICE) != DEVICE
        if "device" in plain_kwargs:
            plain_kwargs["device"] = torch.device("cpu")
        on_host = [x for x in tensors if not isinstance(x, Watched) and x.ndim and x.numel()]
        unsized = function.overloadpacket is aten.repeat_interleave and kwargs.get("output_size") is None
        if leaves or on_host or unsized or function.overloadpacket in _READ_BY_HOST:
            assert not on_host or function.overloadpacket in (aten.copy_, aten.index), f"{function} mixes devices"
            card.crossing("up" if on_host and isinstance(args[0], Watched) else "down", wait=True)

        out = function(*plain_args, **plain_kwargs)
        if leaves:
            return out
        if not function.is_view:
            written = [x for x in tree_leaves(out) if isinstance(x, torch.Tensor)]
            card.note([x.plain for x in tensors if isinstance(x, Watched)], written)
            card.record(lambda: _again(function, plain_args, plain_kwargs, written))
        wrapped = tree_map_only(torch.Tensor, lambda x: Watched(x, card), out)
        return return_and_correct_aliasing(function, args, kwargs, wrapped) if function._schema.is_mutable else wrapped


def _again(function, args, kwargs, written):
    for room, result in zip(written, tree_leaves(function(*args, **kwargs)), strict=True):
        if room.data_ptr() != result.data_ptr():
            room.copy_(result)


class WatchedCard(EmulatedCard):
    captures = True

    def __init__(self):
        super().__init__()
        self.counts, self.replays, self.misuses = Counter(), 0, []
        self.before_launch = lambda: None
        self._default, self._local = Stream(), threading.local()
        self._memory = weakref.WeakKeyDictionary()

    @contextlib.contextmanager
    def counting(self):
        self.counts = counts = Counter()
        yield counts
        self.counts = Counter()

    def holds(self, tensor):
        return isinstance(tensor, Watched)

    def empty(self, shape, dtype):
        plain = super().empty(shape, dtype).as_subclass(torch.Tensor)
        self._of(plain)
        return Watched(plain, self)

    def pinned(self, shape, dtype):
        (room := super().pinned(shape, dtype)).is_page_locked = True
        return room

    def copy(self, into, source, wait):
        is_up = self.holds(into)
        assert wait or getattr(source if is_up else into, "is_page_locked", False), "a pageable copy would wait"
        self.note([] if is_up else [source.plain], [into.plain] if is_up else [])
        self.crossing("up" if is_up else "down", wait)
        getattr(into, "plain", into).copy_(getattr(source, "plain", source))
        return into

    def crossing(self, direction, wait):
        if self.is_capturing():
            raise RuntimeError("operation not permitted when stream is capturing")
        self.counts["copies"] += 1
        self.counts[direction] += 1
        if wait:
            self.wait()

    def note(self, reads, writes):
        """One piece of work on the current stream."""
        stream = self.current_stream()
        stream.issued += 1
        for memory in (self._of(x) for x in (*reads, *writes) if x.numel() and not self.is_capturing()):
            if memory.writer is not stream and memory.writer.finished < memory.written_at:
                self.misuses.append("a stream used what another had not finished writing")
            if memory.owner is not stream and stream not in memory.noted and stream is not self._default:
                self.misuses.append("the allocator was not told of a use on another stream")
        for memory in map(self._of, writes):
            memory.writer, memory.written_at = stream, stream.issued

    def _of(self, plain):
        return self._memory.setdefault(plain.untyped_storage(), Memory(self.current_stream()))

    def new_stream(self, urgent):
        return Stream(urgent)

    def current_stream(self):
        return getattr(self._local, "stream", self._default)

    @contextlib.contextmanager
    def using(self, stream):
        before, self._local.stream = self.current_stream(), stream
        try:
            yield
        finally:
            self._local.stream = before

    def note_use(self, tensor, stream):
        self._of(tensor.plain).noted.add(stream)

    def is_idle(self):
        return self.current_stream().finished == self.current_stream().issued

    def wait(self, sleep=False):
        if self.is_capturing():
            raise RuntimeError("operation not permitted when stream is capturing")
        self.counts["waits"] += 1
        self.current_stream().finished = self.current_stream().issued

    def is_capturing(self):
        return getattr(self._local, "captured", None) is not None

    def record(self, work):
        if self.is_capturing():
            self._local.captured.append(work)

    def capture(self, work):
        """The work runs too, so its results are then spoilt: a real capture leaves them unwritten."""
        self._local.captured = captured = []
        try:
            results = work()
        finally:
            self._local.captured = None
        for result in results:
            result.plain.untyped_storage().fill_(0xFF)

        def replay():
            self.replays += 1
            self.note([], [result.plain for result in results])
            for again in captured:
                again()

        return replay, results


class WatchedGpu(EmulatedGpu):
    def __init__(self, table=None):
        super().__init__(table=table, card=WatchedCard())
        self.device = DEVICE

    def launch(self, kernel, reads, writes, *arguments):
        assert all(self.holds(x) or not x.numel() for x in (*reads, *writes))
        reads, writes = ([getattr(x, "plain", x) for x in each] for each in (reads, writes))

        def launch():
            self.launch_on(kernel, reads, writes, *arguments)

        self.card.before_launch()
        self.card.counts["launches"] += 1
        self.card.note(reads, writes)
        self.card.record(launch)
        launch()

    def as_the_sdks_gpu(self, monkeypatch):
        """Has the SDK's uploads to `cpu:0` come here, as those to `cuda:0` would go to a card."""
        plain = arrays.to_device

        def to_device(x, device):
            return self.put(arrays.to_torch(x)) if torch.device(device) == DEVICE else plain(x, device)

        monkeypatch.setattr(arrays, "to_device", to_device)
        monkeypatch.setattr(arrays, "torch_device", torch.device)

    def module(self, module):
        """Its parameters, moved here."""
        for part in module.modules():
            for name, x in part.named_parameters(recurse=False):
                setattr(part, name, torch.nn.Parameter(self.put(x.detach())))
            for name, x in part.named_buffers(recurse=False):
                setattr(part, name, self.put(x))
        return module


@functools.cache
def shared_watched_gpu(for_a_service=False):
    """A service's is another, since it has streams."""
    return WatchedGpu()
