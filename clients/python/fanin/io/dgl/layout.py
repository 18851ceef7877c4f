"""What DGL's `save_graphs` and `save_tensors` write.

Numbers are little-endian words of 8 bytes, and nothing is aligned. `[x]` is a count and then that many of x. A name is
a count and then its UTF-8.

    version 2   FILE, 2, 2, the number of graphs, anything up to byte 4096
                the first graph's offset, the labels as fields, each graph
                n, [each graph's offset], n again, where n is the bytes between the two
    graph       GRAPH, a type graph, [relation], [each type's nodes], [fields] of the node types,
                [fields] of the relations, [name] of the node types, [name] of the relations
    type graph  TYPE_GRAPH, a csr with a node for each node type and an edge for each relation
    relation    RELATION, the formats that follow, those allowed, a type graph of its own, a matrix; and
                another type graph and matrix for each further format
    coo         COO, columns, rows, the tensors of sources and destinations and an empty one, two bytes of flags
    csr, csc    CSR, columns, rows, the tensors of offsets, indices and edge ids, one byte of flags
    fields      [name, tensor]
    tensor      TENSOR_HEAD, the length of each axis, the number of bytes, the bytes

    version 1   FILE, 1, 1, anything up to byte 4096
                the number of graphs, [offset], [nodes], [edges], the labels as fields
                for each graph, the three tensors of a csc, the node fields and the edge fields

    tensors     TENSORS, their number, and then them as fields
"""

import struct
from dataclasses import dataclass

import numpy as np

from fanin.arrays import BFLOAT16_BITS
from fanin.ir.rules import EdgeType
from fanin.protocol.commands import Frame

FILE, TENSORS = 0xDD2E4FF046B4A13F, 0xDD5A9FBE3FA2443F
GRAPH, TYPE_GRAPH, RELATION = 0xDD589FBE35224ABF, 0xDD3C5FFE20046ABF, 0xDD2E60F0F6B4A127
COO, CSR, TENSOR = 0xDD61FFD305DFF127, 0xDD6CD31205DFF127, 0xDD5E40F096B4A13F

HEADER_BYTES = 4096
TENSOR_HEAD = struct.Struct("<QQiiIBBH")  # TENSOR, unused, the device's kind and number, axes, DLPack's dtype
FORMAT_BITS = {"coo": 1, "csr": 2, "csc": 4}
AS_BITS = 1 << 32  # marks a set of FORMAT_BITS. Earlier releases saved one format, and numbered those from 1

_KINDS = {0: ("i", (1, 2, 4, 8)), 1: ("u", (1, 2, 4, 8)), 2: ("f", (2, 4, 8)), 5: ("c", (8, 16))}
DTYPES = {(code, 8 * size): np.dtype(f"<{kind}{size}") for code, (kind, sizes) in _KINDS.items() for size in sizes}
DTYPES[4, 16] = BFLOAT16_BITS

Fields = dict[str, np.ndarray]


@dataclass(slots=True)
class SavedGraph:
    num_nodes: dict[str, int]
    edges: dict[EdgeType, tuple[np.ndarray, np.ndarray]]  # sources and destinations, in the order of the edge ids
    fields: dict[Frame, Fields]  # of every node type and relation

    @property
    def id_dtype(self) -> str:
        return "int32" if all(src.itemsize == 4 for src, _ in self.edges.values()) else "int64"

    def count(self, frame: Frame) -> int:
        return self.num_nodes[frame] if isinstance(frame, str) else len(self.edges[frame][0])
