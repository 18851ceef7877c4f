"""A plan, described for people and for the console."""

import math
from collections.abc import Callable

from fanin.ir import Kind, Node, dtypes, postorder
from fanin.protocol.commands import Document
from fanin_kernels.launch.stage import stage_source
from fanin_kernels.targets.target import Target
from fanin_service.compiler.lowering import tensor_args
from fanin_service.compiler.plan import Plan, Stage, Step, inputs_of, results_of
from fanin_service.compiler.terms import Role

Count = Callable[[Node], int]  # the rows of a domain

_SIDES = {"dst": "destination", "src": "source"}


def as_text(plan: Plan, count: Count) -> str:
    names = _names(plan)
    lines: list[str] = []
    for step in plan.steps:
        if isinstance(step, Stage):
            lines.append(f"stage {sum(line.startswith('stage') for line in lines) + 1}: {_title(step)}")
            lines += [f"    {line}" for line in _details(step, names, count)]
        elif step.kind is Kind.TENSOR:
            lines.append(f"{_declaration(step, names, count)} = {_expression(step, names)}")
    return "\n".join([*lines, f"return {', '.join(names[node] for node in plan.outputs)}"])


def as_dot(plan: Plan, count: Count) -> str:
    """For Graphviz: a box for each stage, and an arrow for each tensor that is stored between steps."""
    names, maker = _names(plan), {node: i for i, step in enumerate(plan.steps) for node in results_of(step)}
    lines = ["digraph plan {", '  node [fontname="monospace"];']
    for i, step in enumerate(plan.steps):
        if isinstance(step, Stage):
            lines.append(f"  s{i} [shape=box, label={_dot_text([_title(step), *_details(step, names, count)])}];")
        elif step in names:
            lines.append(f"  s{i} [label={_dot_text([_declaration(step, names, count), _expression(step, names)])}];")
        inputs = [node for node in dict.fromkeys(inputs_of(step)) if node in names and results_of(step)[0] in names]
        lines += [f'  s{maker[node]} -> s{i} [label="{names[node]}"];' for node in inputs]
    lines += [f'  s{maker[node]} -> result [label="{names[node]}"];' for node in plan.outputs]
    return "\n".join([*lines, "}"])


def as_document(plan: Plan, count: Count) -> Document:
    """The steps in the order that they run. They name tensors by position, as `as_text` numbers them."""
    numbers = {node: i for i, node in enumerate(_names(plan))}

    def described(step: Step) -> Document:
        inputs = [node for node in dict.fromkeys(inputs_of(step)) if node in numbers]
        flow = {"reads": [numbers[node] for node in inputs], "writes": [numbers[node] for node in results_of(step)]}
        if isinstance(step, Stage):
            etype = step.relation and step.relation.attrs.get("etype")
            kernel = {"kind": "kernel", "ops": _fused_ops(step), "schedule": _title(step), "etype": etype}
            return kernel | flow | {"moved_bytes": estimated_bytes(step, count)}
        if step.op == "input":
            return {"kind": "input", "label": step.attrs["label"]} | flow
        return {"kind": "op", "op": step.op} | flow

    def tensor(node: Node) -> Document:
        shape = _whole_shape(node, count)
        size = math.prod(shape) * dtypes.itemsize(node.dtype)
        return {"dtype": node.dtype, "shape": shape, "bytes": size, "is_parameter": node.domain is None}

    return {
        "steps": [described(step) for step in plan.steps if results_of(step)[0] in numbers],
        "tensors": list(map(tensor, numbers)),
        "outputs": [numbers[node] for node in plan.outputs],
    }


def as_source(plan: Plan, target: Target) -> str:
    stages = [step for step in plan.steps if isinstance(step, Stage)]
    return "\n".join(f"// stage {i}: {_title(s)}\n{stage_source(target, s.functor)}" for i, s in enumerate(stages, 1))


def _dot_text(lines: list[str]) -> str:
    """Quoted, since a field's name may hold anything."""
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "".join(f"{line}\\l" for line in escaped) + '"'


def _names(plan: Plan) -> dict[Node, str]:
    tensors = [node for step in plan.steps for node in results_of(step) if node.kind is Kind.TENSOR]
    return {node: f"%{i}" for i, node in enumerate(tensors)}


def _declaration(node: Node, names: dict[Node, str], count: Count) -> str:
    return f"{names[node]}: {node.dtype}{_whole_shape(node, count)}"


def _whole_shape(node: Node, count: Count) -> list[int]:
    return [count(node.domain), *node.shape] if node.domain else list(node.shape)


def _fused_ops(stage: Stage) -> list[str]:
    """What lies between a stage's reads and its writes, each name once and in order of first use."""
    read = set(inputs_of(stage))
    inside = postorder(results_of(stage), lambda node: [arg for arg in tensor_args(node) if arg not in read])
    return list(dict.fromkeys(_op_name(node) for node in inside if node.op not in ("constant", "expand")))


def _op_name(node: Node) -> str:
    if node.op == "reduce":
        return f"reduce_{node.attrs['reducer']}"
    return "softmax" if node.op.startswith("softmax_") else node.op


def _expression(node: Node, names: dict[Node, str]) -> str:
    if node.op == "input":
        return node.attrs["label"]
    return f"{node.op}({', '.join(names[arg] for arg in inputs_of(node) if arg in names)})"


def _title(stage: Stage) -> str:
    if stage.relation is None:
        return "row-parallel, no edges"
    passes = "two passes" if stage.functor.emits_after_reducing else "one pass"
    return f"{_SIDES[stage.side]}-parallel, {passes} over the edges"


def _details(stage: Stage, names: dict[Node, str], count: Count) -> list[str]:
    own = _SIDES.get(stage.side, "row")
    other = "source" if own == "destination" else "destination"
    where = {Role.ROW: f"by {own}", Role.NEIGHBOUR: f"by {other}", Role.EDGE: "by edge", Role.SHARED: "shared"}

    def operand(position: int) -> str:
        product = stage.products.get(position)
        return _expression(product, names) if product else names[stage.reads[position][0]]

    return [
        *(f"reads  {operand(position)} {where[role]}" for position, (_, role) in enumerate(stage.reads)),
        *(f"writes {_declaration(node, names, count)} {where[Role.ROW]}" for node in stage.kept),
        *(f"writes {_declaration(node, names, count)} {where[role]}" for node, role in stage.writes),
        f"moves  about {estimated_bytes(stage, count):,} bytes",
    ]


def estimated_bytes(step: Step, count: Count) -> int:
    """Bytes read and written, counting a gathered row once for each edge."""

    def size(node: Node, rows: Node | None) -> int:
        return (count(rows) if rows else 1) * math.prod(node.shape) * dtypes.itemsize(node.dtype)

    if isinstance(step, Node):
        return sum(size(node, node.domain) for node in (*inputs_of(step), step) if node.kind is Kind.TENSOR)
    edges = step.relation.rows if step.relation else None
    uses = [use for position, use in enumerate(step.reads) if position not in step.products]
    uses += [*step.writes, *((x, Role.ROW) for product in step.products.values() for x in product.args)]
    uses += [(product, Role.ROW) for product in step.kept]
    indices = 4 * count(edges) * len({role for _, role in uses} & {Role.NEIGHBOUR, Role.EDGE}) if edges else 0
    return indices + sum(size(node, edges if role is Role.NEIGHBOUR else node.domain) for node, role in uses)
