"""The results of arithmetic on integers: float64 where that holds them all exactly, and otherwise int64."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fanin.ir import Node, integers
from fanin.ir.integers import Exact
from fanin_service.runtime.plan_cache import bytes_of, plans

_LIMITS = torch.iinfo(torch.int64)


@plans.remembers(lambda exact, program: bytes_of([*program, *(exact.outputs if exact else ())]))
def exact_form(program: tuple[Node, ...]) -> Exact | None:
    return integers.exactly(program)


def settled(exact: Exact, results: Sequence[Tensor]) -> list[Tensor]:
    """One result for each output of the original program."""
    each = iter(results)
    return [_one_of(next(each), next(each)) if paired else next(each) for paired in exact.paired]


def narrowed(rows: Tensor) -> Tensor:
    """Some rows of a settled result, as they would have been by themselves."""
    return _one_of(rows.double(), rows) if rows.dtype == torch.int64 else rows


def _one_of(floats: Tensor, whole: Tensor) -> Tensor:
    agrees, is_infinite = whole.double() == floats, floats.isinf()
    is_rounded = agrees & ((floats >= 2.0**63) | (floats.clamp(-(2.0**63), 2.0**63 - 1024).long() != whole))
    if not (is_rounded.any() & (agrees | is_infinite).all()):  # a result that overflowed int64 stays a float
        return floats
    return whole.masked_fill_(is_infinite, _LIMITS.max).masked_fill_(floats == -torch.inf, _LIMITS.min)
