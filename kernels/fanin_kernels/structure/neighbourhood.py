"""The host operators of csrc/extension/neighbourhood.h. Ids are int32 NumPy arrays, and none is negative."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fanin_kernels.toolchain import extension

ALL = -1
NO_NODES = np.empty(0, np.int32)


class Draw(NamedTuple):
    """With the node, these decide which of its edges are kept."""

    fanout: int = ALL
    seed: int = 0
    layer: int = 0


class Found(NamedTuple):
    """Edges, by row and then by id."""

    owners: np.ndarray  # positions in the rows that were asked for
    neighbours: np.ndarray
    edge_ids: np.ndarray


def degrees(levels: Sequence[Tensor], rows: np.ndarray) -> np.ndarray:
    return extension.ops("search").row_degrees.default(levels, torch.from_numpy(rows)).numpy()


def edges(levels: Sequence[Tensor], rows: np.ndarray, draw: Draw) -> Found:
    return Found(
        *(ids.numpy() for ids in extension.ops("search").row_edges.default(levels, torch.from_numpy(rows), *draw))
    )


def relabel(known: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The known nodes followed by the new ones in `ids`, and the position of each id among them."""
    nodes, positions = extension.ops("search").relabel.default(torch.from_numpy(known), torch.from_numpy(ids))
    return nodes.numpy(), positions.numpy()
