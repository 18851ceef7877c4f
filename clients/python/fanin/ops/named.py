"""DGL's names for particular cases of `gspmm` and `gsddmm`: `u_mul_e_sum`, `copy_u_max`, `u_dot_v`, ..."""

import itertools
from collections.abc import Callable
from typing import Any

from fanin.errors import InvalidArgument
from fanin.fn import ARITHMETIC, TARGETS
from fanin.handles import Graph
from fanin.ir.reducers import REDUCERS
from fanin.ops.graph import gsddmm, gspmm

NAMED_FORMS: dict[str, Callable[..., Any]] = {}


def _add(name: str, function: Callable[..., Any], meaning: str) -> None:
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "fanin.ops", f"`{meaning}`"
    NAMED_FORMS[name] = function


def _add_aggregation(op: str, reducer: str) -> None:
    def form(g: Graph, x: Any, w: Any = None, *, y: Any = None, empty: float = 0, return_arg: bool = False) -> Any:
        if w is not None and y is not None:
            raise InvalidArgument(f"{form.__name__}: 'y' is DGL's name for 'w'; pass one of them")
        return gspmm(g, op, reducer, x, y if w is None else w, empty=empty, return_arg=return_arg)

    _add(f"u_{op}_e_{reducer}", form, f"gspmm(g, {op!r}, {reducer!r}, x, w)")


def _add_copy_aggregation(target: str, reducer: str) -> None:
    op = "copy_lhs" if target == "u" else "copy_rhs"

    def form(g: Graph, x: Any, *, empty: float = 0, return_arg: bool = False) -> Any:
        return gspmm(g, op, reducer, x, x, empty=empty, return_arg=return_arg)

    _add(f"copy_{target}_{reducer}", form, f"gspmm(g, {op!r}, {reducer!r}, x, x)")


def _add_edge_operation(lhs: str, op: str, rhs: str) -> None:
    def form(g: Graph, x: Any, y: Any) -> Any:
        return gsddmm(g, op, x, y, lhs, rhs)

    _add(f"{lhs}_{op}_{rhs}", form, f"gsddmm(g, {op!r}, x, y, {lhs!r}, {rhs!r})")


def _add_copy(target: str) -> None:
    def form(g: Graph, x: Any) -> Any:
        return gsddmm(g, "copy_lhs", x, None, target)

    _add(f"copy_{target}", form, f"gsddmm(g, 'copy_lhs', x, None, {target!r})")


for _op, _reducer in itertools.product(ARITHMETIC, REDUCERS):
    _add_aggregation(_op, _reducer)
for _target, _reducer in itertools.product("ue", REDUCERS):
    _add_copy_aggregation(_target, _reducer)
for (_lhs, _rhs), _op in itertools.product(itertools.permutations(TARGETS, 2), (*ARITHMETIC, "dot")):
    _add_edge_operation(_lhs, _op, _rhs)
for _target in TARGETS:
    _add_copy(_target)
