"""What an object offers, so that a call on it can be compiled whole."""

from collections.abc import Iterable
from typing import Any, Self


class Traceable:
    """An object that may hold tensors, or be made inside a compiled function. It is rebuilt from its attributes."""

    __slots__ = ()

    def _traced_names(self) -> Iterable[str]:
        return self.__dict__.keys()

    def _trace_guard(self) -> int:
        """A trace is made again if this changes."""
        return 0


class Scoped:
    """The holder of private fields, which a compiled call may change."""

    pending: dict[Any, Any]

    @property
    def private(self) -> Any:
        raise NotImplementedError

    @classmethod
    def detached(cls, private: Any) -> Self:
        """One with these fields, made as Dynamo can make it."""
        raise NotImplementedError
