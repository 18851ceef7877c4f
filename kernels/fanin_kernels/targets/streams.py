"""The CUDA streams of a service, on which a small run overtakes a large one or an upload."""

import contextlib
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor, UntypedStorage

from fanin_kernels.targets.card import Card


class Streams:
    """A stream for small runs, one for large runs, and one for each builder. Other threads keep the default one.

    No stream is ever told to wait for another, which would put a small run behind a large one again. Instead, whoever
    makes a tensor for others to read waits for it, on an event, before they can see it.
    """

    def __init__(self, card: Card, builders: int) -> None:
        self._card = card
        self.small = card.new_stream(urgent=True)
        self.large = card.new_stream(urgent=False)
        self.builders = [card.new_stream(urgent=False) for _ in range(builders)]
        self._all = [card.current_stream(), self.small, self.large, *self.builders]
        self._shared: weakref.WeakSet[UntypedStorage] = weakref.WeakSet()

    @contextlib.contextmanager
    def using(self, stream: Any) -> Iterator[None]:
        """Work on a stream, and leave none behind: a fault fails this request, and its memory is free to go."""
        with self._card.using(stream):
            try:
                yield
            finally:
                self._finish()

    def share(self, tensors: Iterable[Tensor]) -> None:
        """Make tensors from the current stream safe to read, and then to free, on any."""
        held = {x.untyped_storage(): x for x in tensors if x.numel() and self._card.holds(x)}
        if new := [storage for storage in held if storage not in self._shared]:
            for storage in new:
                for stream in self._all:
                    self._card.note_use(held[storage], stream)
            self._finish()
            self._shared.update(new)

    def may_sleep(self) -> bool:
        """Whether the current stream's work is long enough for its thread to give up the core."""
        return self._card.current_stream() != self.small

    def _finish(self) -> None:
        if not self._card.is_idle():
            self._card.wait(self.may_sleep())
