"""The type rules of dense, typed and sparse matrix products."""

from fanin.ir.checks import check, end_of, is_float, lives_on, rule, tensor
from fanin.ir.node import Node, Type


def _are_alike(*operands: Node, rank: int) -> None:
    is_float(operands[0])
    check(all(x.dtype == operands[0].dtype for x in operands), "the operands must have one dtype")
    check(len(operands[0].shape) == rank, f"expected rows of {rank} axes, not {operands[0].shape}")


@rule
def _outer(x: Node, y: Node) -> Type:
    """`x.T @ y`, with every axis but the last taken as rows."""
    _are_alike(x, y, rank=max(1, len(y.shape)))
    lives_on(y, x.domain)
    check(y.shape and x.shape[:-1] == y.shape[:-1], f"rows of shapes {x.shape} and {y.shape} have no outer product")
    return tensor(None, (x.shape[-1], y.shape[-1]), x.dtype)


@rule
def _typed_matmul(x: Node, weights: Node, types: Node) -> Type:
    """Each row times the matrix that its edge of `types` leads to."""
    _are_alike(x, weights, rank=1)
    lives_on(weights, end_of(types, "dst"))
    lives_on(x, types.domain)
    check(len(weights.shape) == 2 and x.shape == weights.shape[:1], f"cannot multiply {x.shape} by {weights.shape}")
    return tensor(x.domain, weights.shape[1:], x.dtype)


@rule
def _typed_outer(x: Node, y: Node, types: Node) -> Type:
    """`outer`, over the rows of each type."""
    _are_alike(x, y, rank=1)
    lives_on(x, types.domain)
    return tensor(end_of(types, "dst"), _outer(x, y).shape, x.dtype)


@rule
def _sample(values: Node, matrix: Node, at: Node) -> Type:
    """A sparse matrix's values at another's entries."""
    _are_alike(values, rank=0)
    end_of(matrix, "src"), end_of(at, "src")
    lives_on(values, matrix.domain)
    return tensor(at.domain, (), values.dtype)


@rule
def _sampled_product(a_values: Node, b_values: Node, a: Node, b: Node, at: Node, *, sides: tuple[str, ...]) -> Type:
    """`a @ b.T` at the entries of `at`. `sides` says which end of each of the three is its rows."""
    _are_alike(a_values, b_values, rank=0)
    _sample(b_values, b, at)
    return _sample(a_values, a, at)


@rule
def _matmul(x: Node, weight: Node) -> Type:
    """The last axis of `x` times a parameter matrix."""
    is_float(x)
    lives_on(weight, None)
    check(x.dtype == weight.dtype, "matmul takes operands of one dtype")
    check(
        len(weight.shape) == 2 and x.shape[-1:] == weight.shape[:1],
        f"cannot multiply rows of shape {x.shape} by a matrix of shape {weight.shape}",
    )
    return tensor(x.domain, (*x.shape[:-1], weight.shape[1]), x.dtype)
