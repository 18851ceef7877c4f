"""What Fanin asks of torch's CUDA runtime: memory, copies, streams and captured graphs."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from torch import Tensor

from fanin_kernels import host_memory

Result = TypeVar("Result")


class Card:
    """One GPU. Only `wait`, and a copy that is told to, make the host wait for it."""

    captures = True

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._capturing = threading.Lock()
        self._capture_stream: Any = None
        self._first_graph: Any = None  # keeps the memory pool that all the graphs share

    def name(self) -> str:
        return torch.cuda.get_device_name(self.device)

    def architecture(self) -> str:
        return "sm_{}{}".format(*torch.cuda.get_device_capability(self.device))

    def cache_bytes(self) -> int:
        """The size of its L2 cache."""
        return int(torch.cuda.get_device_properties(self.device).L2_cache_size)

    # Memory.

    def holds(self, tensor: Tensor) -> bool:
        return tensor.device == self.device

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def pinned(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Host memory that a copy can use with no wait. Torch reuses it only once that copy is over."""
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)

    def copy(self, into: Tensor, source: Tensor, wait: bool) -> Tensor:
        """Between the host and the card. Unless it is to `wait`, the host's side must be pinned."""
        into.copy_(source, non_blocking=not wait)
        return into

    def available(self) -> int:
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    def limit_memory(self, nbytes: int) -> None:
        """Torch's allocator then frees its cache, and after that fails, rather than take more."""
        total = torch.cuda.mem_get_info(self.device)[1]
        torch.cuda.set_per_process_memory_fraction(min(1.0, nbytes / total), self.device)

    def free_cache(self) -> None:
        """Give the driver back what torch's allocator holds in reserve."""
        with self._capturing:
            torch.cuda.empty_cache()

    # Streams.

    def new_stream(self, urgent: bool) -> Any:
        """An urgent stream's blocks start ahead of those of kernels that are already running."""
        return torch.cuda.Stream(self.device, priority=-1 if urgent else 0)

    def current_stream(self) -> Hashable:
        return torch.cuda.current_stream(self.device)

    def using(self, stream: Any) -> AbstractContextManager[Any]:
        return torch.cuda.stream(stream)

    def note_use(self, tensor: Tensor, stream: Any) -> None:
        """Once the tensor is freed, its memory is not reused until that stream has passed this point too."""
        tensor.record_stream(stream)

    def is_idle(self) -> bool:
        """Whether the current stream has finished its work."""
        return torch.cuda.current_stream(self.device).query()

    def wait(self, sleep: bool = False) -> None:
        """For the current stream's work so far. To `sleep` leaves the core free, and wakes a little later."""
        event = torch.cuda.Event(blocking=sleep)
        event.record(torch.cuda.current_stream(self.device))
        event.synchronize()

    # Graphs.

    def is_capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()

    def capture(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """A function that launches all of `work`'s kernels at once, and the tensors that it will fill.

        The graphs share their scratch memory. So replay them on one stream, and read a result before the next replay.
        """
        with self._capturing:
            # Nothing else runs on this stream, so cuBLAS's workspace for it lies in the pool, which is never freed.
            self._capture_stream = self._capture_stream or self.new_stream(urgent=True)
            graph, pool = torch.cuda.CUDAGraph(), self._first_graph and self._first_graph.pool()
            with self.using(self._capture_stream):
                graph.capture_begin(pool=pool, capture_error_mode="thread_local")
                try:
                    result = work()
                finally:
                    graph.capture_end()
            self._first_graph = self._first_graph or graph
        return graph.replay, result


class HostCard(Card):
    """Host memory in a card's place, for running a GPU's host code where there is no GPU."""

    captures = False

    def __init__(self) -> None:
        super().__init__(torch.device("cpu"))

    def cache_bytes(self) -> int:
        return 50 * 2**20

    def pinned(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, device="cpu")

    def available(self) -> int:
        return host_memory.available()

    def limit_memory(self, nbytes: int) -> None:
        pass

    def new_stream(self, urgent: bool) -> Any:
        return object()

    def current_stream(self) -> Hashable:
        return None

    def note_use(self, tensor: Tensor, stream: Any) -> None:
        pass

    def is_idle(self) -> bool:
        return True

    @contextlib.contextmanager
    def using(self, stream: Any) -> Iterator[None]:
        yield

    def wait(self, sleep: bool = False) -> None:
        pass

    def is_capturing(self) -> bool:
        return False
