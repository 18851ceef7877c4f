"""Nodes as callers name them: by position, or by a key that is a string or an integer of 64 bits."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fanin import arrays
from fanin.errors import InvalidArgument, quote

KeyList = np.ndarray | list[str]

_FEW = 2**16


def is_one(nodes: Any) -> bool:
    return isinstance(nodes, str | int) or getattr(nodes, "ndim", None) == 0


def are_text(nodes: Any) -> bool:
    if isinstance(nodes, list | tuple):
        return bool(nodes) and isinstance(nodes[0], str)
    return not arrays.is_torch(nodes) and getattr(getattr(nodes, "dtype", None), "kind", "") in ("U", "O", "T")


def listed(nodes: Any, label: str) -> Any:
    """One node or many, as a host array of integers or a list that any transport can carry."""
    if is_one(nodes):
        nodes = [nodes]
    elif are_text(nodes):
        nodes = list(nodes)
    if isinstance(nodes, list) and nodes and all(type(node) is str for node in nodes):
        return nodes
    if not isinstance(nodes, list | tuple):
        return arrays.to_numpy(arrays.as_ids(nodes, label))
    plain = [
        node.item() if isinstance(node, np.generic) or (arrays.is_array(node) and not node.ndim) else node
        for node in nodes
    ]
    for position, node in enumerate(plain):
        if type(node) not in (str, int):
            raise InvalidArgument(f"{label}[{position}] is {quote(node)}; pass integers or strings")
    fits = all(type(node) is int and -(2**63) <= node < 2**63 for node in plain)
    return np.array(plain, np.int64) if fits else plain


def number(columns: Sequence[Any], labels: Sequence[str]) -> tuple[KeyList, list[np.ndarray]]:
    """The distinct keys of some columns, sorted, and each column as positions among them."""
    columns = [listed(column, label) for column, label in zip(columns, labels, strict=True)]
    if not any(isinstance(column, list) for column in columns):
        if any(column.dtype == np.uint64 and int(column.max(initial=0)) >= 2**63 for column in columns):
            raise InvalidArgument(f"{labels[0]} has keys of 2^63 or more; pass them as strings")
        distinct, positions = np.unique(
            np.concatenate([column.astype(np.int64) for column in columns]), return_inverse=True
        )
        return distinct, np.split(positions, np.cumsum([len(column) for column in columns[:-1]]))
    for column, label in zip(columns, labels, strict=True):
        if odd := [
            key for key in (column if isinstance(column, list) else column[:1].tolist()) if not isinstance(key, str)
        ][:1]:
            raise InvalidArgument(f"{label} holds {quote(odd[0])}; keys are all strings, or all integers of 64 bits")
    if sum(map(len, columns)) > _FEW:
        return _number_with_arrow(columns, labels[0])
    names = sorted({key for column in columns for key in column})
    position = {key: i for i, key in enumerate(names)}
    return names, [np.fromiter(map(position.__getitem__, column), np.int64, len(column)) for column in columns]


def _number_with_arrow(columns: Sequence[list[str]], label: str) -> tuple[KeyList, list[np.ndarray]]:
    """Python's sort would hold the interpreter's lock for seconds, and so stall a service's probes."""
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        pieces = [pa.array(x[at : at + _FEW], pa.large_string()) for x in columns for at in range(0, len(x), _FEW)]
    except UnicodeEncodeError as error:
        raise InvalidArgument(f"{label} has the key {quote(error.object)}, which is not valid Unicode") from None
    coded = pa.concat_arrays(pieces).dictionary_encode()
    order = pc.sort_indices(coded.dictionary)
    ranks, distinct = np.empty(len(order), np.int64), coded.dictionary.take(order)
    ranks[order.to_numpy()] = np.arange(len(order))
    names = [key for at in range(0, len(order), _FEW) for key in distinct[at : at + _FEW].to_pylist()]
    return names, np.split(ranks[coded.indices.to_numpy()], np.cumsum([len(column) for column in columns[:-1]]))
