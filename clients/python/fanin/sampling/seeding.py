"""The generator that samples follow, for a program that seeds it apart from torch's."""

import operator
import random

from fanin.errors import InvalidArgument, quote
from fanin.protocol import drawing


def seed(val: int | None) -> None:
    """Seed Fanin's own draws: samples, random walks, random graphs, and the epochs of `dataloading.DataLoader`.

    Until it is called they follow `torch.manual_seed`, and afterwards they do not. Torch's generator is left alone.
    A draw inside a worker of a torch `DataLoader` still follows torch, which gives each worker a seed of its own.

    Args:
        val: An integer, or None to follow torch again.

    Examples:
        >>> fanin.seed(7)
        >>> first = fanin.rand_graph(100, 5).edges()[0]
        >>> fanin.seed(7)
        >>> torch.equal(fanin.rand_graph(100, 5).edges()[0], first)
        True
        >>> fanin.seed(None)
    """
    try:
        drawing.seeded = None if val is None else random.Random(operator.index(val) % 2**64)
    except TypeError:
        raise InvalidArgument(f"seed: 'val' is {quote(val)}; pass an integer") from None
