"""The steps that multiply matrices: by our kernels, but for dense ones that torch does as well."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fanin.errors import InvalidArgument
from fanin.ir import Node, dtypes
from fanin_kernels.launch import dense, sparse, typed_matmul
from fanin_kernels.launch.sparse import Matrix
from fanin_kernels.targets.target import Target
from fanin_service.runtime import orders
from fanin_service.runtime.bindings import Bindings
from fanin_service.runtime.steps import STEPS, empty, step
from fanin_service.store.model.relation import Relation

TYPED = frozenset(["typed_matmul", "typed_outer"])
_SPARSE = frozenset(["sampled_product", "sample"])


def is_widened(target: Target, node: Node) -> bool:
    """Whether a step runs on float32 copies, because its kernel takes no halves on this target."""
    if node.dtype not in dtypes.HALVES:
        return False
    return node.op in _SPARSE or (node.op in TYPED and not typed_matmul.takes_halves(target))


def is_ours(target: Target, node: Node) -> bool:
    """Whether a step is a dense product that our kernel computes, and not torch's."""
    if node.op not in ("matmul", "outer"):
        return False
    return dense.serves(target, node.dtype, math.prod(node.shape if node.op == "outer" else node.args[1].shape))


def dense_source(target: Target, node: Node) -> str:
    return dense.source(target, node.dtype, node.op == "outer")


def _dense_step(target: Target, node: Node) -> Callable[..., Tensor]:
    kernel, launch = target.kernel(dense_source(target, node)), getattr(dense, node.op)

    def multiply(bound: Bindings, node: Node, a: Tensor, b: Tensor) -> Tensor:
        launch(target, kernel, target.as_operand(a), target.as_operand(b), out := empty(bound, node))
        return out

    return multiply


def _as_matrix(x: Tensor) -> Tensor:
    return x.reshape(x.shape[:-1].numel(), x.shape[-1])


@step
def _matmul(bound: Bindings, node: Node, x: Tensor, weight: Tensor) -> Tensor:
    out = empty(bound, node)
    torch.mm(_as_matrix(x), weight, out=_as_matrix(out))
    return out


@step
def _outer(bound: Bindings, node: Node, x: Tensor, y: Tensor) -> Tensor:
    return torch.mm(_as_matrix(x).T, _as_matrix(y), out=empty(bound, node))


def function_of(target: Target, node: Node) -> Callable[..., Any]:
    """What computes a step that is no stage."""
    return _dense_step(target, node) if is_ours(target, node) else STEPS[node.op]


def _in_full_precision(bound: Bindings, node: Node, kernel: Callable[..., None], *operands: Tensor) -> Tensor:
    """Calls `kernel(*operands, out)`. Halves are summed in float32 and rounded once, by the kernel or here."""
    target, out = bound.target, empty(bound, node)
    if not is_widened(target, node):
        kernel(*map(target.as_operand, operands), out)
        return out
    wide = target.empty(out.shape, torch.float32)
    kernel(*(target.empty(x.shape, torch.float32).copy_(x) for x in operands), wide)
    return out.copy_(wide)


@step
def _typed_matmul(bound: Bindings, node: Node, x: Tensor, weights: Tensor, types: Relation) -> Tensor:
    def kernel(*tensors: Tensor) -> None:
        typed_matmul.matmul(bound.target, functools.partial(orders.of_types, bound.derived, types), *tensors)

    return _in_full_precision(bound, node, kernel, x, weights) if x.numel() else empty(bound, node).zero_()


@step
def _typed_outer(bound: Bindings, node: Node, x: Tensor, y: Tensor, types: Relation) -> Tensor:
    def kernel(*tensors: Tensor) -> None:
        typed_matmul.outer(bound.target, functools.partial(orders.of_types, bound.derived, types), *tensors)

    return _in_full_precision(bound, node, kernel, x, y)


@step
def _sampled_product(
    bound: Bindings, node: Node, a_values: Tensor, b_values: Tensor, a: Relation, b: Relation, c: Relation
) -> Tensor:
    def kernel(*values: Tensor) -> None:
        left, right, out = map(Matrix, (a, b, c), node.attrs["sides"], values)
        if left.shape[1] != right.shape[1] or out.shape != (left.shape[0], right.shape[0]):
            raise InvalidArgument(f"matrices of shapes {left.shape} and {right.shape[::-1]} do not give {out.shape}")
        sparse.sample(bound.target, left, right, out)

    return _in_full_precision(bound, node, kernel, a_values, b_values)


@step
def _sample(bound: Bindings, node: Node, a_values: Tensor, a: Relation, b: Relation) -> Tensor:
    def kernel(*values: Tensor) -> None:
        matrix, out = map(Matrix, (a, b), ("src", "src"), values)
        if matrix.shape != out.shape:
            raise InvalidArgument(f"csrmask: 'a' has the shape {matrix.shape}, but 'b' has {out.shape}")
        sparse.sample(bound.target, matrix, None, out)

    return _in_full_precision(bound, node, kernel, a_values)
