"""Saving and loading graphs and tensors in DGL's binary format, which `fanin.io.dgl` reads and writes."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from fanin import arrays
from fanin.errors import InvalidArgument, quote, require_choice
from fanin.graphs import host_graph
from fanin.graphs.host_graph import HostGraph
from fanin.handles import Graph
from fanin.interop.dgl_rules import as_dgl_graph
from fanin.io import paths
from fanin.io.dgl import reader, writer
from fanin.io.dgl.layout import FORMAT_BITS, Fields, SavedGraph
from fanin.io.paths import Path
from fanin.optional import require_torch
from fanin.protocol.commands import Frame
from fanin.torch_hooks.dynamo import opaque

if TYPE_CHECKING:
    import torch


@opaque
def save_graphs(
    filename: Path,
    g_list: Graph | Sequence[Graph],
    labels: Mapping[str, Any] | None = None,
    formats: str | Sequence[str] | None = None,
) -> None:
    """Write graphs and their fields to a file in DGL's binary format, which DGL can load too.

    The format has no booleans, keys or batch sizes. So booleans come back as uint8, nodes are named by position, and a
    batch comes back as one graph.

    Args:
        filename: A local path. Its folders are made, and a file that is there is replaced once the new one is whole.
        g_list: A graph or a list of graphs, embedded or stored. A block is refused.
        labels: Tensors by name, usually with a row for each graph.
        formats: How to write the edges: `"coo"`, which is the default, `"csr"`, `"csc"`, or a list of those.

    Examples:
        >>> graphs = [fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))]
        >>> fanin.save_graphs("graphs.bin", graphs, {"y": torch.tensor([0.5, 1.5])})
        >>> len(fanin.load_graphs("graphs.bin")[0])
        2
    """
    graphs = [g_list] if isinstance(g_list, Graph) else g_list
    if not isinstance(graphs, list | tuple) or not all(isinstance(g, Graph) for g in graphs):
        raise InvalidArgument(f"save_graphs: 'g_list' is {quote(g_list)}; pass a fanin.Graph or a list of them")
    if any(g.is_block for g in graphs):
        raise InvalidArgument("save_graphs: the format has no blocks; pickle the block, or use fanin.block_to_graph")
    chosen = [formats] if isinstance(formats, str) else list(formats or ())
    for format in chosen:
        require_choice("save_graphs: 'formats'", format, FORMAT_BITS)
    tensors = _as_arrays({} if labels is None else labels, "save_graphs: 'labels'")
    with paths.replacing(filename) as file:
        writer.write_graphs(file, len(graphs), map(_saved, graphs), tensors, chosen or ["coo"])


@opaque
def load_graphs(filename: Path, idx_list: Sequence[int] | None = None) -> tuple[list[Graph], dict[str, "torch.Tensor"]]:
    """Read a file that DGL's `save_graphs` wrote, or Fanin's. DGL need not be installed.

    To store the file's graph on an engine or a service instead, use `Client.load_graph`.

    Args:
        filename: A local path.
        idx_list: The positions of the graphs to read, in the order wanted. No other graph is read. None means all of
            them, and so does an empty list, as in DGL.

    Returns:
        The graphs, which are like those of `fanin.graph`, and the labels of all the file's graphs.

    Examples:
        >>> graphs = [fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))]
        >>> fanin.save_graphs("graphs.bin", graphs, {"y": torch.tensor([0.5, 1.5])})
        >>> (g,), labels = fanin.load_graphs("graphs.bin", [1])
        >>> g.edges(), labels
        ((tensor([0, 1]), tensor([1, 2])), {'y': tensor([0.5000, 1.5000])})
    """
    require_torch("load_graphs", "install the full `fanin`, or store the file on a service with Client.load_graph")
    device = arrays.torch_device("cpu")
    wanted = arrays.as_positions([] if idx_list is None else idx_list, "load_graphs: 'idx_list'").tolist()
    with _reading(filename) as file:
        saved = reader.Reader(file)
        for index in wanted:
            if not 0 <= index < len(saved):
                raise InvalidArgument(f"'idx_list' has {index:,}, but the file has {len(saved):,} graphs, from 0")
        return [_loaded(saved.graph(index), device) for index in wanted or range(len(saved))], _as_tensors(saved.labels)


def load_labels(filename: Path) -> dict[str, "torch.Tensor"]:
    """The labels that `save_graphs` wrote to `filename`. No graph is read.

    Examples:
        >>> fanin.save_graphs("graphs.bin", fanin.graph(([0], [1])), {"y": torch.tensor([7])})
        >>> fanin.data.load_labels("graphs.bin")
        {'y': tensor([7])}
    """
    require_torch("load_labels")
    with _reading(filename) as file:
        return _as_tensors(reader.Reader(file).labels)


def save_tensors(filename: Path, tensor_dict: Mapping[str, Any]) -> bool:
    """Write the tensors of `tensor_dict` to `filename`, by name and in DGL's format. It returns True, as DGL's does.

    Examples:
        >>> fanin.data.save_tensors("split.bin", {"train": torch.tensor([0, 2])})
        True
    """
    tensors = _as_arrays(tensor_dict, "save_tensors: 'tensor_dict'")
    with paths.replacing(filename) as file:
        writer.write_tensors(file, tensors)
    return True


def load_tensors(filename: Path, return_dgl_ndarray: bool = False) -> dict[str, "torch.Tensor"]:
    """The tensors that `save_tensors` wrote to `filename`. `return_dgl_ndarray` must be False.

    Examples:
        >>> _ = fanin.data.save_tensors("split.bin", {"train": torch.tensor([0, 2])})
        >>> fanin.data.load_tensors("split.bin")
        {'train': tensor([0, 2])}
    """
    if return_dgl_ndarray:
        raise InvalidArgument("load_tensors: Fanin has no NDArray; leave 'return_dgl_ndarray' out, for torch tensors")
    require_torch("load_tensors")
    with _reading(filename) as file:
        return _as_tensors(reader.read_tensors(file))


@contextlib.contextmanager
def _reading(filename: Path) -> Iterator[BinaryIO]:
    """A data set may read many files, so an error says which."""
    with paths.reading(filename) as file:
        try:
            yield file
        except InvalidArgument as error:
            raise InvalidArgument(f"{quote(os.fspath(filename))}: {error}") from None


def _saved(g: Graph) -> SavedGraph:
    host = host_graph.read(g)
    fields: dict[Frame, Fields] = {frame: {} for frame in g.frames}
    for (frame, name), x in host.fields.items():
        fields[frame][name] = _as_array(x, name)
    edges = {}
    for etype, ends in host.edges.items():
        src, dst = (arrays.to_numpy(ids).astype(host.id_dtype, copy=False) for ids in ends)
        edges[etype] = src, dst
    return SavedGraph(host.num_nodes, edges, fields)


def _loaded(saved: SavedGraph, device: Any) -> Graph:
    graph = as_dgl_graph(HostGraph(dict(saved.edges), saved.num_nodes, saved.id_dtype), device)
    # The reader has checked the rows. Assigning would do so again, and would refuse a complex field.
    assert graph.home.private is not None
    for frame, fields in saved.fields.items():
        for name, x in fields.items():
            graph.home.private[frame, name] = arrays.to_torch(x)
    return graph


def _as_array(x: Any, name: str) -> np.ndarray:
    if arrays.is_array(x) and arrays.dtype_of(x) in ("complex64", "complex128"):
        return arrays.to_carrier(x.resolve_conj() if arrays.is_torch(x) else x)
    return arrays.to_carrier(arrays.as_array(x, f"the tensor {name[:80]!r}"))


def _as_arrays(given: Any, label: str) -> Fields:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InvalidArgument(f"{label} is {quote(given)}; pass a dict of tensors by name")
    return {name: _as_array(x, name) for name, x in given.items()}


def _as_tensors(fields: Fields) -> dict[str, "torch.Tensor"]:
    return {name: arrays.to_torch(x) for name, x in fields.items()}
