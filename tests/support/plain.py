"""The operators in plain torch, for their gradients. It shares no code with the engine."""

import torch

from tests.support import reference


def message(op, lhs, rhs):
    if op.startswith("copy"):
        return lhs if op == "copy_lhs" else rhs
    rank = max(lhs.ndim, rhs.ndim)
    lhs, rhs = (x.reshape(len(x), *[1] * (rank - x.ndim), *x.shape[1:]) for x in (lhs, rhs))
    if op == "dot":
        return lhs * rhs if rank == 1 else (lhs * rhs).sum(-1, keepdim=True)
    return getattr(torch, op)(lhs, rhs)


def reduce(messages, groups, num_groups, reducer):
    if reducer in ("max", "min"):  # torch would share the gradient among equals
        winner = torch.tensor(reference.winner(messages.detach().numpy(), groups, num_groups, reducer))
        return torch.where(winner < 0, 0, messages.gather(0, winner.clamp(min=0)))
    groups = torch.as_tensor(groups).long()
    total = messages.new_zeros(num_groups, *messages.shape[1:]).index_add(0, groups, messages)
    counts = groups.bincount(minlength=num_groups).clamp(min=1).view(-1, *[1] * (messages.ndim - 1))
    return total / counts if reducer == "mean" else total


def softmax(scores, groups):
    return scores.exp() / reduce(scores.exp(), groups, groups.max() + 1, "sum")[groups]
