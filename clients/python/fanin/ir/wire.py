"""Programs as JSON: a list of steps, each naming earlier steps by position."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from fanin.errors import InvalidArgument, ResourceExhausted, quote
from fanin.ir import build, dtypes, reducers, rules
from fanin.ir.checks import MAX_RANK
from fanin.ir.node import TYPE_RULES, Kind, Node, make, postorder

MAX_STEPS = 50_000
MAX_DEPTH = 2_000


def check_size(steps: int, depth: int = 0) -> None:
    if steps > MAX_STEPS:
        raise ResourceExhausted(f"the program has {steps:,} steps, but the limit is {MAX_STEPS:,}; split it")
    if depth > MAX_DEPTH:
        raise ResourceExhausted(f"the program is over {MAX_DEPTH:,} steps deep, which is the limit; split it")


def encode(outputs: Sequence[Node]) -> dict[str, Any]:
    position = {node: i for i, node in enumerate(postorder(outputs))}
    steps: list[dict[str, Any]] = [
        {"op": node.op, "args": [position[arg] for arg in node.args], **node.attrs} for node in position
    ]
    for step in steps:
        if "body" in step:
            step["body"] = encode([step["body"]])["steps"]
    return {"steps": steps, "outputs": [position[node] for node in outputs]}


def decode(steps: Sequence[dict[str, Any]], outputs: Sequence[int], *, internal: bool = False) -> tuple[Node, ...]:
    """With `internal`, the compiler's own ops are taken too, as a worker needs."""
    check_size(len(steps))
    nodes: list[Node] = []
    for step in steps:
        try:
            nodes.append(_decode_step(dict(step), nodes, internal))
        except InvalidArgument as error:
            raise InvalidArgument(f"program step {len(nodes)} ({quote(step.get('op'))}): {error}") from None
        check_size(0, nodes[-1].depth)
    for output in outputs:
        if not (_is_count(output) and output < len(nodes) and nodes[output].kind is Kind.TENSOR):
            raise InvalidArgument(f"program output {quote(output)} is not the position of a tensor step")
    return tuple(nodes[output] for output in outputs)


def _decode_step(step: dict[str, Any], earlier: list[Node], internal: bool) -> Node:
    op, args = step.pop("op", None), step.pop("args", [])
    if not isinstance(op, str) or op not in TYPE_RULES or (op in rules.INTERNAL and not internal):
        raise InvalidArgument("there is no such op")
    if not isinstance(args, list) or not all(_is_count(arg) and arg < len(earlier) for arg in args):
        raise InvalidArgument(f"'args' is {quote(args)}; list positions of earlier steps")
    if body := step.get("body"):
        if not isinstance(body, list) or not all(isinstance(each, dict) and "body" not in each for each in body):
            raise InvalidArgument("'body' must list the steps of a program, which has no 'body' of its own")
        (step["body"],) = decode(body, [len(body) - 1])
    attrs = {name: tuple(value) if isinstance(value, list) else value for name, value in step.items()}
    for name, value in attrs.items():
        if name not in _ATTRIBUTES or not _ATTRIBUTES[name](value):
            raise InvalidArgument(f"{quote(name)} cannot be {quote(value)}")
    try:
        return make(op, *(earlier[arg] for arg in args), **attrs)
    except TypeError:
        raise InvalidArgument(f"it does not take {len(args)} args and the attributes {sorted(attrs)}") from None


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**31


def _are_counts(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) <= MAX_RANK and all(map(_is_count, value))


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= 600 and value.isprintable()


def _is_number(value: Any) -> bool:
    try:
        return isinstance(value, str) and value in (repr(float(value)), repr(dtypes.as_int64(value)))
    except ValueError:
        return False


_ATTRIBUTES: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("slot", "axis", "start", "stop", "step", "count", "part", "serial"), _is_count),
    **dict.fromkeys(("label", "ntype", "merger"), _is_text),
    **dict.fromkeys(("number", "empty"), _is_number),
    **dict.fromkeys(("axes", "wrt"), _are_counts),
    "body": lambda value: isinstance(value, Node),
    "how": lambda value: isinstance(value, str),
    "shape": lambda value: _are_counts(value) and math.prod(filter(None, value)) < 2**48,
    "dtype": lambda value: value in dtypes.ALL,
    "etype": lambda value: isinstance(value, tuple) and len(value) == 3 and all(map(_is_text, value)),
    "numbers": lambda value: isinstance(value, tuple) and all(map(_is_count, value)),
    "sides": lambda value: isinstance(value, tuple) and len(value) == 3 and all(s in build.SIDES for s in value),
    **dict.fromkeys(("offsets", "past_end"), lambda value: isinstance(value, bool)),
    "reducer": lambda value: _is_text(value) and value in reducers.BY_NAME,
    "side": lambda value: value in build.SIDES,
}
