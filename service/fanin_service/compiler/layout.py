"""Whether a stage's terms fit one kernel, and the geometry that it would have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fanin.ir import postorder
from fanin.ir.build import pad
from fanin.ir.node import Shape
from fanin.ir.rules import broadcast
from fanin_kernels.limits import MAX_OPERANDS, MAX_SCALARS
from fanin_kernels.targets.geometry import Geometry
from fanin_service.compiler.lowering import Use
from fanin_service.compiler.terms import Form, Term

# Past these, a kernel spills registers or compiles slowly, and two kernels do better.
MAX_TERMS = 256
MAX_STATES = 8


@dataclass(frozen=True)
class Layout:
    terms: Sequence[Term]  # each after its arguments
    loads: Sequence[Term]
    writes: Mapping[Use, Term]
    geometry: Geometry  # its operands are the loads, then the writes

    def is_wide(self, term: Term) -> bool:
        return self.geometry.is_wide(pad(term.shape, len(self.geometry.shape)))


def is_small(terms: Sequence[Term], writes: int, share: float = 1) -> bool:
    """Whether the terms stay within `share` of a kernel's limits."""
    forms = [term.form for term in terms]
    return (
        len(terms) <= MAX_TERMS * share
        and forms.count(Form.LOAD) + writes <= MAX_OPERANDS * share
        and forms.count(Form.CONSTANT) <= MAX_SCALARS * share
        and forms.count(Form.STATE) <= MAX_STATES
    )


def lay_out(writes: Mapping[Use, Term]) -> Layout | None:
    terms = postorder(writes.values())
    written = [node.shape for node, _ in writes]
    shape = broadcast(*written, *(term.shape for term in terms))
    if shape is None or not is_small(terms, len(writes)):
        return None
    rank = len(shape)
    sums = [term for term in terms if term.form is Form.SUM]
    if sums:
        axes = tuple(axis + rank for axis in sums[0].axes)
        whole = all(pad(term.args[0].shape, rank)[axis] == shape[axis] for term in sums for axis in axes)
        if not whole or any(term.axes != sums[0].axes for term in sums):
            return None
    else:
        axes = _uniform_suffix(shape, {pad(term.shape, rank) for term in terms})

    loads = [term for term in terms if term.form is Form.LOAD]
    operands = tuple(pad(each, rank) for each in (*(term.shape for term in loads), *written))
    layout = Layout(terms, loads, writes, Geometry(shape, axes, bool(sums), operands))
    geometry = layout.geometry
    for output in operands[len(loads) :]:  # each must have one writer
        has_all_heads = all(output[axis] > 1 for axis in geometry.head_axes)
        if not has_all_heads or geometry.columns_of(output) not in (1, geometry.columns):
            return None
    if geometry.rolled and any(term.form is Form.STATE and layout.is_wide(term) for term in terms):
        return None
    return layout


def _uniform_suffix(shape: Shape, shapes: set[Shape]) -> tuple[int, ...]:
    """The most trailing axes along which each shape is either all there or all broadcast."""
    axes: list[int] = []
    for axis in reversed([axis for axis, size in enumerate(shape) if size > 1]):
        if axes and any((each[axis] > 1) != (each[axes[0]] > 1) for each in shapes):
            break
        axes.insert(0, axis)
    return tuple(axes)
