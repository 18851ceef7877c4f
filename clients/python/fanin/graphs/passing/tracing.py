"""Calls a user's function on lazy Values, and says where it stopped if it cannot be traced."""

import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fanin import arrays
from fanin.errors import FaninError, InvalidArgument
from fanin.lazy import evaluation

_LIBRARIES = ("fanin", "torch", "numpy")


def trace(function: Callable[..., Any], advice: str, /, *args: Any, as_torch: bool = True) -> Any:
    token = evaluation.tracing.set(evaluation.Trace(arrays.grad_enabled(), as_torch))
    try:
        return function(*args)
    except Exception as error:
        if isinstance(error, FaninError) and not isinstance(error, InvalidArgument):
            raise
        name = getattr(getattr(function, "func", function), "__name__", "a function")
        raise InvalidArgument(f"cannot trace {name}{_location(error)}: {error}. {advice}") from error
    finally:
        evaluation.tracing.reset(token)


def _location(error: Exception) -> str:
    """The innermost line that is the user's own."""
    roots = [Path(sys.modules[name].__file__ or "").parent for name in _LIBRARIES if name in sys.modules]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not any(Path(frame.filename).is_relative_to(root) for root in roots):
            return f" at {frame.filename}, line {frame.lineno}" + (f", `{frame.line}`" if frame.line else "")
    return ""
