"""NumPy's .npy and .npz, and the .npz of `scipy.sparse.save_npz`. Nothing is unpickled."""

import io
import math
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fanin.errors import InvalidArgument, quote
from fanin.io.archives import Archive
from fanin.io.content import naming, parsing
from fanin.io.endpoints import choose_endpoints
from fanin.io.fields import describe_all
from fanin.io.graph_file import ENDS, GraphFile, listed, matrix_counts, plain_graph
from fanin.io.id_columns import positions_of
from fanin.io.ids import read_ends
from fanin.io.names import known_pair
from fanin.io.options import OF_TABLES, Options, check_num_nodes
from fanin.io.table import Table, text_array
from fanin.io.typed_fields import storable

Arrays = dict[str, np.ndarray]

_OF_NODES = r"x|node_?feat\w*|node_\w+"
_OF_NODES_IF_THEY_FIT = rf"{_OF_NODES}|y|pos|(train|val|valid|test)_mask"


def read_npy(content: bytes) -> np.ndarray:
    """A view of the content: `numpy.load` would allocate whatever the header declares."""
    file = io.BytesIO(content)
    with parsing(".npy array"):
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read(file)
        if dtype.hasobject:
            raise InvalidArgument("the array holds pickled objects, which could run code; save numbers or astype(str)")
        count, present = math.prod(shape), len(content) - file.tell()
        if count * dtype.itemsize != present or not dtype.itemsize or 0 in shape[2:] or min(shape, default=0) < 0:
            raise ValueError(f"it declares the shape {shape} of {dtype}, but has {present:,} bytes")
        return np.frombuffer(content, dtype, count, file.tell()).reshape(shape, order="F" if fortran_order else "C")


def read_npz(archive: Archive) -> Arrays:
    arrays = {}
    for name in archive.members:
        content = archive.read(name)
        with naming(name):
            arrays[name.removesuffix(".npy")] = read_npy(content)
    return arrays


def id_table(arrays: Arrays) -> Table:
    """Arrays of ids, of one length, as columns."""
    columns = []
    for name, ids in arrays.items():
        if ids.ndim != 1 or ids.dtype.kind not in "iufUS" or (ids.dtype.kind == "f" and ids.dtype.itemsize > 8):
            raise InvalidArgument(
                f"{quote(name)} is {ids.dtype} of shape {ids.shape}; ids are a row of integers or text"
            )
        ids = np.require(ids, ids.dtype.newbyteorder("="), ["C", "A"])
        with parsing(f"array {quote(name)}"):
            if ids.dtype.kind == "U" and ids.view(np.uint32).max(initial=0) > 0x10FFFF:
                raise ValueError("it is not Unicode")
            columns.append(text_array(ids.tolist()) if ids.dtype.kind in "US" else pa.array(ids))
    if len(set(lengths := [len(column) for column in columns])) > 1:
        raise InvalidArgument(f"{' and '.join(map(quote, arrays))} have {lengths} ids; save one of each per edge")
    return Table(columns, list(arrays), np.arange(1, lengths[0] + 1), typed=True)


def read_array_graph(edges: np.ndarray, options: Options) -> GraphFile:
    options.refuse("a .npy array", "columns")
    if edges.ndim != 2 or edges.shape.count(2) != 1:
        raise InvalidArgument(
            f"the array has shape {edges.shape}, which is not just one of (2, edges) and (edges, 2); "
            "save 'src' and 'dst' in an .npz"
        )
    src, dst = edges if len(edges) == 2 else edges.T
    return read_npz_graph({"src": src, "dst": dst}, options, "NumPy .npy")


def read_npz_graph(arrays: Arrays, options: Options, format: str = "NumPy .npz") -> GraphFile:
    options.refuse(format, *OF_TABLES)
    if {"format", "shape", "data"} <= arrays.keys():
        return _read_sparse(arrays, options)
    table, rest = _take_ends(arrays, options)
    num_edges, num_nodes = len(table.lines), options.num_nodes
    if (declared := rest.pop("num_nodes", None)) is not None and num_nodes is None:
        num_nodes = check_num_nodes(declared.item() if declared.size == 1 else declared.ravel()[:3].tolist())
    if num_nodes is None and not options.has_two_types:
        # A row per node only has a meaning if ids are positions.
        sizes = (len(x) for name, x in rest.items() if re.fullmatch(_OF_NODES, name) and x.ndim and x.size)
        num_nodes = next(sizes, None)
    ends, nodes = read_ends(table, (0, 1), replace(options, num_nodes=num_nodes))
    if isinstance(nodes, list) and np.array_equal(nodes[0], np.arange(len(nodes[0]))):
        num_nodes = len(nodes[0])  # Keys from 0 to n-1 are positions too.
    node_rows = None if options.has_two_types else num_nodes
    edata, ndata, left_out = {}, {}, []
    for name, array in rest.items():
        values = storable(array, quote(name)) if array.ndim else None
        if values is None or len(values) not in (num_edges, node_rows):
            left_out.append(name)
        elif len(values) == node_rows and (node_rows != num_edges or re.fullmatch(_OF_NODES_IF_THEY_FIT, name)):
            ndata[name] = values
        else:
            edata[name] = values
    notes = [format, f"edges from {table.label(0)} to {table.label(1)}", ENDS, describe_all(edata)]
    notes += [describe_all(ndata, "node fields"), listed("left out as not a number per edge or node", left_out)]
    graph = plain_graph(ends, edata, nodes, options, notes)
    return replace(graph, ndata=dict.fromkeys(graph.num_nodes, ndata)) if ndata else graph


def _take_ends(arrays: Arrays, options: Options) -> tuple[Table, Arrays]:
    """The sources and destinations, and the other arrays."""
    rest, names = dict(arrays), list(arrays)
    if options.columns is None and "edge_index" in rest:
        index = rest.pop("edge_index")
        if index.ndim != 2 or 2 not in index.shape:
            raise InvalidArgument(f"'edge_index' has shape {index.shape}; save it as (2, edges)")
        src, dst = index if len(index) == 2 else index.T
        return id_table({"edge_index[0]": src, "edge_index[1]": dst}), rest
    columns = options.columns or (("row", "col") if {"row", "col"} <= rest.keys() else None)
    if (columns is None and known_pair(names) is None) or (columns and len(columns) != 2):
        raise InvalidArgument(
            f"the arrays are {quote(names)}; save 'src' and 'dst', or 'edge_index', or name two with 'columns'"
        )
    ends = choose_endpoints(Table.of_names(names), columns)
    return id_table({names[end]: rest.pop(names[end]) for end in ends}), rest


def _read_sparse(arrays: Arrays, options: Options) -> GraphFile:
    options.refuse("a sparse matrix", "columns")
    with parsing("sparse matrix"):
        layout = arrays["format"].astype("S").item().decode()
        shape = check_num_nodes(arrays["shape"][:3].tolist())
        if layout not in ("coo", "csr", "csc") or not isinstance(shape, tuple):
            raise InvalidArgument(f"the sparse matrix is {quote(layout)}; save matrix.tocsr()")
        if layout == "coo":
            rows, columns = arrays["coords"] if "coords" in arrays else (arrays["row"], arrays["col"])
        else:
            indptr, indices = arrays["indptr"].astype(np.int64, casting="same_kind"), arrays["indices"]
            in_order = indptr[0] == 0 and indptr[-1] == len(indices) and (indptr[:-1] <= indptr[1:]).all()
            if not in_order or indices.ndim != 1 or indptr.shape != (shape[layout == "csc"] + 1,):
                raise ValueError("'indptr' disagrees with 'shape' or 'indices'")
            major = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
            rows, columns = (major, indices) if layout == "csr" else (indices, major)
    ends = positions_of(id_table({"row": rows, "col": columns}), (0, 1), shape)
    data = arrays["data"]
    if (weight := storable(data, "'data'")) is None or data.shape != ends[0].shape:
        raise InvalidArgument(f"'data' is {data.dtype} of shape {data.shape}; save a real per entry")
    fields = {"weight": weight}
    notes = [f"SciPy {layout} matrix, {shape[0]} x {shape[1]}", "edges from row to column", ENDS, describe_all(fields)]
    return plain_graph(ends, fields, matrix_counts(shape, options.num_nodes), options, notes)
