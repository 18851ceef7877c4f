"""Products, and the layers of torch that are made of other calls."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from fanin.lazy.values import Value
from fanin.pyg.calls.dispatch import handles
from fanin.pyg.calls.operands import defer, lead_of, with_weights
from fanin.pyg.deferred import Deferred, as_parameter, on_rows
from fanin.pyg.scope import Unsupported


@handles("linear", "matmul", "mm", "bmm")
def _product(name: str, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    operands = [x, weight, *([] if bias is None else [bias])]
    if torch.is_autocast_enabled(kind := lead_of(name, operands).device.type):
        operands = [
            each if each.dtype == torch.float64 else each.to(torch.get_autocast_dtype(kind)) for each in operands
        ]
    if len({each.dtype for each in operands}) > 1:
        raise Unsupported("the operands differ in dtype")
    if weight.ndim <= 2:
        return defer(name, operands, {}, with_weights)
    lead = lead_of(name, operands)
    if lead.axis >= lead.ndim - 2 or x.ndim < 2:
        raise Unsupported("it works across the rows")
    return (operands[0].unsqueeze(-1) * operands[1].unsqueeze(-3)).sum(-2)


@handles("addmm")
def _addmm(name: str, x: Tensor, rows: Tensor, weight: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    lead_of("matmul", [x, rows, weight])
    product = (rows @ weight) * alpha
    return x * beta + product if beta else product


@handles("einsum")
def _einsum(name: str, equation: str, *operands: Any) -> Any:
    operands = tuple(operands[0]) if isinstance(operands[0], list | tuple) else operands
    lead, (inputs, _, result) = lead_of(name, operands), equation.replace(" ", "").partition("->")
    letters = inputs.split(",")
    rows = next(each for each, x in zip(letters, operands, strict=True) if x is lead)[lead.axis]
    if "." in equation or rows not in result or lead.rows is None:
        raise Unsupported("it needs an explicit result that keeps the rows, and no ellipsis")
    order = rows + result.replace(rows, "") + "".join(sorted(set(inputs) - {*result, ","}))
    product: Any = None
    for own, x in zip(letters, operands, strict=True):
        if len(set(own)) < len(own):
            raise Unsupported("it takes a diagonal")
        x = x.permute([own.index(letter) for letter in order if letter in own])
        x = x[tuple(slice(None) if letter in own else None for letter in order)]
        product = x if product is None else product * x
    summed = tuple(range(len(result), len(order)))
    return (product.sum(summed) if summed else product).permute([order.index(letter) for letter in result])


@handles("dropout", "alpha_dropout")
def _dropout(name: str, x: Tensor, p: float = 0.5, training: bool = True, train: bool = True) -> Any:
    if not (training and train and p):
        return x
    if lead_of(name, [x]).is_live:
        raise Unsupported("it is in training mode; call model.eval() first")
    if name != "dropout":
        raise Unsupported("there is no kernel for it")
    # The same draws as PyG would make.
    return x * torch.nn.functional.dropout(torch.ones(x.shape, dtype=x.dtype, device=x.device), p)


@handles("instance_norm")
def _instance_norm(name: str, x: Tensor, weight: Any = None, bias: Any = None, **options: Any) -> Any:
    """PyG's, with no `batch`: the whole graph is the one instance."""
    if lead_of("batch_norm", [x]).axis != 2 or x.shape[0] != 1:
        raise Unsupported("the nodes are not the last of three axes")
    rows = x[0].t()
    if options["use_input_stats"]:
        mean, variance = rows.mean(0), rows.var(0, unbiased=False)
    else:
        mean, variance = options["running_mean"], options["running_var"]
    out = (rows - mean) * (variance + options["eps"]).rsqrt()
    return (out if weight is None else out * weight + bias).t().unsqueeze(0)


@handles("pairwise_distance")
def _distance(name: str, a: Tensor, b: Tensor, p: float = 2, eps: float = 1e-6, keepdim: bool = False) -> Any:
    lead_of(name, [a, b])
    return (a - b + eps).norm(p, -1, keepdim)


@handles("cross")
def _cross(name: str, a: Tensor, b: Tensor, dim: int = -1) -> Any:
    lead_of(name, [a, b])
    left, right = a.unbind(dim), b.unbind(dim)
    return torch.stack([left[i] * right[j] - left[j] * right[i] for i, j in ((1, 2), (2, 0), (0, 1))], dim)


@handles("gru_cell", "lstm_cell")
def _cell(name: str, x: Tensor, state: Any, *weights: Any) -> Any:
    lead_of("gru_cell", tree_leaves([x, state]))

    def place(lead: Deferred, tensors: list[Tensor]) -> tuple[list[Value], int]:
        assert lead.rows is not None
        count = 1 + len(tree_leaves(state))
        by_row = [on_rows(each, lead.rows, 0, lead.is_live) for each in tensors[:count]]
        return [*by_row, *(as_parameter(each, lead.is_live) for each in tensors[count:])], 0

    return defer(name, (x, state, *weights), {}, place)


@handles("lstm")
def _lstm(name: str, x: Tensor, state: Any, weights: Any, has_bias: bool, layers: int, *options: Any) -> Any:
    """Jumping knowledge's: one layer, over a few steps for each node."""
    *_, is_bidirectional, is_batch_first = options
    if (
        lead_of(name, [x]).axis
        or layers != 1
        or not is_batch_first
        or len(weights) != (2 + 2 * has_bias) << is_bidirectional
    ):
        raise Unsupported("only one layer with batch_first=True and no projection is unrolled")
    steps, each = x.unbind(1), len(weights) >> is_bidirectional
    outputs, last = [], []
    for direction in range(1 + is_bidirectional):
        order, held, found = -1 if direction else 1, (state[0][direction], state[1][direction]), []
        for given in steps[::order]:
            held = torch.lstm_cell(given, held, *weights[direction * each :][:each])
            found.append(held[0])
        outputs.append(torch.stack(found[::order], 1))
        last.append(held)
    return torch.cat(outputs, -1), *map(torch.stack, zip(*last, strict=True))
