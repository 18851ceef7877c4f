"""DGL's names for particular cases of `gspmm` and `gsddmm`: `u_mul_e_sum`, `copy_u_max`, `u_dot_v`, ..."""

import itertools
from collections.abc import Callable
from typing import Any

from fanin.errors import InvalidArgument
from fanin.fn import (
    ARITHMETIC,
    EXAMPLE_GRAPH,
    MEMBER_OF,
    TARGETS,
    example_messages,
    example_result,
    example_rows,
    formula,
)
from fanin.handles import Graph
from fanin.ir.reducers import REDUCERS
from fanin.ops.graph import gsddmm, gspmm

NAMED_FORMS: dict[str, Callable[..., Any]] = {}


def _add(name: str, function: Callable[..., Any], doc: str) -> None:
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "fanin.ops", doc
    NAMED_FORMS[name] = function


def _help_on_reduction(reducer: str) -> str:
    """An aggregation's last arguments, and its result."""
    if REDUCERS[reducer].winner_state:
        winners = "Also return the winning source and edge, or -1, as `(out, arg_u, arg_e)`."
    else:
        winners = "Leave it false: only max and min have a winning edge."
    return f"""empty: What a node with no in-edges gets.
        return_arg: {winners}

    Returns:
        One row per destination node. It is lazy if an operand is a Value."""


def _add_aggregation(op: str, reducer: str) -> None:
    def form(g: Graph, x: Any, y: Any = None, *, w: Any = None, empty: float = 0, return_arg: bool = False) -> Any:
        if w is not None and y is not None:
            raise InvalidArgument(f"{form.__name__}: 'y' is DGL's name for 'w'; pass one of them")
        return gspmm(g, op, reducer, x, y if w is None else w, empty=empty, return_arg=return_arg)

    name = f"u_{op}_e_{reducer}"
    doc = f"""For each node, {REDUCERS[reducer].meaning} of `{formula(op, "x[u]", "w[e]")}` over its in-edges.

        out[v] = {reducer}({formula(op, "x[u]", "w[e]")} for each edge e from u to v)

    It is `gspmm(g, "{op}", "{reducer}", x, w)`, and takes dicts on a heterograph as that does.

    Args:
        x: One row per source node.
        y: The weights `w`, with one row per edge, in upload order. The rows broadcast as in NumPy.
        w: Another name for `y`.
        {_help_on_reduction(reducer)}

    Examples:
        >>> {EXAMPLE_GRAPH}
        >>> x, w = np.array({example_rows("u")}), np.array({example_rows("e")})
        {example_result(f"ops.{name}(g, x, w)", example_messages("u", op, "e"), reducer)}
    """
    _add(name, form, doc)


def _add_copy_aggregation(target: str, reducer: str) -> None:
    op = "copy_lhs" if target == "u" else "copy_rhs"

    def form(g: Graph, x: Any, *, empty: float = 0, return_arg: bool = False) -> Any:
        return gspmm(g, op, reducer, x, x, empty=empty, return_arg=return_arg)

    name = f"copy_{target}_{reducer}"
    doc = f"""For each node, {REDUCERS[reducer].meaning} of `x[{target}]` over its in-edges.

        out[v] = {reducer}(x[{target}] for each edge e from u to v)

    It is `gspmm(g, "{op}", "{reducer}", x, x)`, and takes a dict on a heterograph as that does.

    Args:
        x: One row per {MEMBER_OF[target]}.
        {_help_on_reduction(reducer)}

    Examples:
        >>> {EXAMPLE_GRAPH}
        >>> x = np.array({example_rows(target)})
        {example_result(f"ops.{name}(g, x)", example_messages(target), reducer)}
    """
    _add(name, form, doc)


def _add_edge_operation(lhs: str, op: str, rhs: str) -> None:
    def form(g: Graph, x: Any, y: Any) -> Any:
        return gsddmm(g, op, x, y, lhs, rhs)

    name = f"{lhs}_{op}_{rhs}"
    doc = f"""Combine two operands at each edge e from u to v.

        out[e] = {formula(op, f"x[{lhs}]", f"y[{rhs}]")}

    It is `gsddmm(g, "{op}", x, y, "{lhs}", "{rhs}")`, and takes dicts on a heterograph as that does.

    Args:
        x: One row per {MEMBER_OF[lhs]}.
        y: One row per {MEMBER_OF[rhs]}. The rows broadcast as in NumPy.

    Returns:
        One row per edge, in upload order. It is lazy if an operand is a Value.

    Examples:
        >>> {EXAMPLE_GRAPH}
        >>> x = np.array({example_rows(lhs, op)})
        >>> y = np.array({example_rows(rhs, op)})
        {example_result(f"ops.{name}(g, x, y)", example_messages(lhs, op, rhs))}
    """
    _add(name, form, doc)


def _add_copy(target: str) -> None:
    def form(g: Graph, x: Any) -> Any:
        return gsddmm(g, "copy_lhs", x, None, target)

    doc = f"""Give each edge {"its own row" if target == "e" else f"the row of its {MEMBER_OF[target]}"}.

        out[e] = x[{target}], for the edge e from u to v

    It is `gsddmm(g, "copy_lhs", x, None, "{target}")`, and takes a dict on a heterograph as that does.

    Args:
        x: One row per {MEMBER_OF[target]}.

    Returns:
        One row per edge, in upload order. It is lazy if `x` is a Value.

    Examples:
        >>> {EXAMPLE_GRAPH}
        >>> x = np.array({example_rows(target)})
        {example_result(f"ops.copy_{target}(g, x)", example_messages(target))}
    """
    _add(f"copy_{target}", form, doc)


for _op, _reducer in itertools.product(ARITHMETIC, REDUCERS):
    _add_aggregation(_op, _reducer)
for _target, _reducer in itertools.product("ue", REDUCERS):
    _add_copy_aggregation(_target, _reducer)
for (_lhs, _rhs), _op in itertools.product(itertools.permutations(TARGETS, 2), (*ARITHMETIC, "dot")):
    _add_edge_operation(_lhs, _op, _rhs)
for _target in TARGETS:
    _add_copy(_target)
