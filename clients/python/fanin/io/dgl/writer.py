"""Graphs and tensors as DGL 2.1 writes them. Nothing is held but the graph in hand."""

import functools
import io
import struct
from collections.abc import Collection, Iterable, Sequence
from typing import BinaryIO

import numpy as np

from fanin.io.dgl import layout
from fanin.io.dgl.layout import Fields, SavedGraph

_CODES = {dtype: code for code, dtype in layout.DTYPES.items()}
_CODES[np.dtype(bool)] = _CODES[np.dtype(np.uint8)]  # DGL has no booleans
_CPU = 1
_NO_IDS = np.empty(0, np.int64)


def write_graphs(
    file: BinaryIO, count: int, graphs: Iterable[SavedGraph], labels: Fields, formats: Collection[str]
) -> None:
    """`file` is empty, and can seek."""
    file.write(_words(layout.FILE, 2, 2, count).ljust(layout.HEADER_BYTES + 8, b"\0"))
    _fields(file, labels)
    bounds = [file.tell()]
    for graph in graphs:
        _graph(file, graph, formats)
        bounds.append(file.tell())
    file.write(_words(8 * len(bounds), count, *bounds[:-1], 8 * len(bounds)))
    file.seek(layout.HEADER_BYTES)
    file.write(_words(bounds[0]))


def write_tensors(file: BinaryIO, tensors: Fields) -> None:
    file.write(_words(layout.TENSORS, len(tensors)))
    _fields(file, tensors)


def _words(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def _name(name: str) -> bytes:
    return _words(len(content := name.encode())) + content


def _tensor(file: BinaryIO, x: np.ndarray) -> None:
    file.write(layout.TENSOR_HEAD.pack(layout.TENSOR, 0, _CPU, 0, x.ndim, *_CODES[x.dtype], 1))
    file.write(_words(*x.shape, x.nbytes))
    file.write(np.ascontiguousarray(x).data if x.size else b"")


def _fields(file: BinaryIO, fields: Fields) -> None:
    file.write(_words(len(fields)))
    for name, x in fields.items():
        file.write(_name(name))
        _tensor(file, x)


def _graph(file: BinaryIO, graph: SavedGraph, formats: Collection[str]) -> None:
    numbers = {ntype: number for number, ntype in enumerate(graph.num_nodes)}
    pairs = tuple((numbers[src], numbers[dst]) for src, _, dst in graph.edges)
    file.write(_words(layout.GRAPH) + _type_graph(len(numbers), pairs) + _words(len(pairs)))
    chosen = {format: bit for format, bit in layout.FORMAT_BITS.items() if format in formats}
    codes = [layout.AS_BITS + sum(each.values()) for each in (chosen, layout.FORMAT_BITS)]
    for (src, _, dst), ends in graph.edges.items():
        file.write(_words(layout.RELATION, *codes))
        for format in chosen:
            file.write(_type_graph(1, ((0, 0),)) if src == dst else _type_graph(2, ((0, 1),)))
            _matrix(file, format, (graph.num_nodes[src], graph.num_nodes[dst]), ends)
    file.write(_words(len(numbers), *graph.num_nodes.values()))
    for frames in (graph.num_nodes, graph.edges):
        file.write(_words(len(frames)))
        for frame in frames:
            _fields(file, graph.fields[frame])
    for names in (list(numbers), [name for _, name, _ in graph.edges]):
        file.write(_words(len(names)) + b"".join(map(_name, names)))


@functools.lru_cache(16)
def _type_graph(count: int, pairs: tuple[tuple[int, int], ...]) -> bytes:
    _matrix(file := io.BytesIO(), "csr", (count, count), list(np.array(pairs, np.int64).T))
    return _words(layout.TYPE_GRAPH) + file.getvalue()


def _matrix(file: BinaryIO, format: str, shape: Sequence[int], ends: Sequence[np.ndarray]) -> None:
    if format == "csc":
        shape, ends = shape[::-1], ends[::-1]
    rows, columns = ends
    if format == "coo":
        tensors = [rows, columns, _NO_IDS]
    else:
        order, offsets = rows.argsort(kind="stable"), np.zeros(shape[0] + 1, rows.dtype)
        offsets[1:] = np.bincount(rows, minlength=shape[0]).cumsum()
        tensors = [offsets, columns[order], order.astype(rows.dtype, copy=False)]
    file.write(_words(layout.COO if format == "coo" else layout.CSR, shape[1], shape[0]))
    for x in tensors:
        _tensor(file, x)
    file.write(bytes(2 if format == "coo" else 1))  # The flags promise no order.
