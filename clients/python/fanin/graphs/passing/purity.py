"""Whether tracing a function again must give the same program."""

import builtins
import dis
import functools
import math
import types
from collections.abc import Hashable
from typing import Any

from fanin import functional
from fanin.lazy.call_cache import PLAIN

_EFFECTS = frozenset(["STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "IMPORT_NAME"])
_BUILTINS = ("abs", "bool", "float", "int", "len", "max", "min", "range", "sum", "tuple", "zip")
_PURE = {
    id(x): x
    for x in (
        functional,
        math,
        *(getattr(builtins, name) for name in _BUILTINS),
        *(x for m in (functional, math) for x in vars(m).values() if getattr(x, "__module__", "") == m.__name__),
    )
}


def surroundings(function: Any) -> Hashable:
    """All that the function can see besides its arguments, or None if any of it could change unnoticed."""
    names = _globals_read(function.__code__) if type(function) is types.FunctionType else None
    if names is None:
        return None
    try:
        seen = [function.__globals__[name] if name in function.__globals__ else vars(builtins)[name] for name in names]
        seen += [cell.cell_contents for cell in function.__closure__ or ()]
    except (KeyError, ValueError):  # not bound yet
        return None
    seen += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    if not all(id(x) in _PURE or type(x) in PLAIN or type(x) is float for x in seen):
        return None
    return function.__code__, *(id(x) if id(x) in _PURE else repr(x) for x in seen)


@functools.lru_cache(1024)
def _globals_read(code: types.CodeType) -> tuple[str, ...] | None:
    names, codes = [], [code]
    for each in codes:
        codes += [constant for constant in each.co_consts if isinstance(constant, types.CodeType)]
        for step in dis.get_instructions(each):
            if step.opname in _EFFECTS or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars):
                return None
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                names.append(step.argval)
    return tuple(dict.fromkeys(names))
