"""How a torch call finds its lazy form. The table is filled by interop/torch_calls.py."""

from collections.abc import Callable, Sequence
from typing import Any

from fanin.errors import InvalidArgument
from fanin.lazy import evaluation

CALLS: dict[str, Callable[..., Any]] = {}


def call(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        CALLS.update(dict.fromkeys(names, function))
        return function

    return register


def dispatch(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", str(function))
    known = name.strip("_") if name.startswith("__") else _LINALG.get(name, name.removeprefix("special_"))
    if known not in CALLS:
        advice = "" if evaluation.tracing.get() else "; compute it first, with .torch()"
        raise InvalidArgument(f"torch's {name} does not work on a lazy Value{advice}")
    is_method = getattr(function, "__qualname__", "").startswith("Tensor")
    return (method if is_method else apply)(known, *args, **kwargs)


def method(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """`x.name(...)`, which is `torch.name(x, ...)` but for `where`."""
    return apply("where_method" if name == "where" else name, *args, **kwargs)


def apply(name: str, /, *args: Any, **kwargs: Any) -> Any:
    in_place = kwargs.get("inplace")
    kwargs = {_SYNONYMS.get(key, key): x for key, x in kwargs.items() if key not in _IGNORED and x is not None}
    args = (kwargs.pop("input"), *args) if "input" in kwargs and name != "where" else args
    result = CALLS[name](*args, **kwargs)
    return args[0].become(result) if in_place else result


_LINALG = {"linalg_vector_norm": "norm"}
_SYNONYMS = {"axis": "dim", "keepdims": "keepdim"}
_IGNORED = ("inplace", "_stacklevel", "device", "non_blocking")
