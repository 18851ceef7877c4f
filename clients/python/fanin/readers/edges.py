"""From a file to its edges: content, then a table of cells, then ids and fields."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fanin.errors import InvalidArgument
from fanin.readers.content import Source, read_content, to_utf8
from fanin.readers.delimited import read_table
from fanin.readers.endpoints import choose_endpoints
from fanin.readers.fields import read_fields
from fanin.readers.formats import require_edge_list, require_text
from fanin.readers.ids import read_keys, read_positions
from fanin.readers.options import check_columns, check_num_nodes


@dataclass(frozen=True)
class EdgeTable:
    """The edges of a file, in its order.

    Attributes:
        src, dst: int64 positions.
        keys: The id of each position: sorted int64 or sorted strings. None if `num_nodes` was given.
        fields: The further numeric columns, int64 or float64, with one row per edge.
        summary: One line on what was understood, and what was left out.
    """

    src: np.ndarray
    dst: np.ndarray
    num_nodes: int | tuple[int, int]
    keys: np.ndarray | list[str] | None
    fields: dict[str, np.ndarray]
    summary: str


def read_edges(
    source: Source,
    *,
    num_nodes: int | tuple[int, int] | None = None,
    undirected: bool | None = None,
    columns: Sequence[str | int] | None = None,
    max_bytes: int | None = None,
) -> EdgeTable:
    """Read an edge list saved as text or CSV, compressed or not.

    Args:
        source: A path, or a file's content.
        num_nodes: A count or `(num_src, num_dst)`, which makes ids positions. Without it they are keys,
            numbered in sorted order.
        undirected: Append the reverse of each edge that is not a self-loop, with the same fields.
        columns: The source and destination, by header name or index from 0. The default is a well-known
            pair of names, such as `source` and `target`, else the first two columns.
        max_bytes: The most that the file may hold once decompressed.
    """
    num_nodes, columns = check_num_nodes(num_nodes), check_columns(columns)
    bipartite = isinstance(num_nodes, tuple)
    if undirected and bipartite:
        raise InvalidArgument("a bipartite graph cannot be 'undirected'; pass one count as 'num_nodes'")

    content = read_content(source, max_bytes)
    require_text(content)
    text = to_utf8(content)
    require_edge_list(text, undirected=undirected, bipartite=bipartite)
    table = read_table(text, [name for name in columns or () if isinstance(name, str)])
    if num_nodes is None and not len(table.lines):
        raise InvalidArgument("the file has a header but no edges; pass 'num_nodes' if that is intended")

    ends = choose_endpoints(table, columns)
    if num_nodes is None:
        (src, dst), keys = read_keys(table, ends, chosen=columns is not None)
        num_nodes, ids = len(keys), "text keys" if isinstance(keys, list) else "integer keys"
    else:
        (src, dst), keys, ids = read_positions(table, ends, num_nodes), None, "positions"
    fields, field_notes = read_fields(table, ends, numbers_only=True)

    if undirected:
        back = src != dst
        src, dst = np.concatenate([src, dst[back]]), np.concatenate([dst, src[back]])
        fields = {name: np.concatenate([field, field[back]]) for name, field in fields.items()}
    direction = f"edges from {table.label(ends[0])} to {table.label(ends[1])}"
    notes = [*table.notes, direction + (" and back" if undirected else ""), f"ids are {ids}", *field_notes]
    return EdgeTable(src, dst, num_nodes, keys, fields, "; ".join(notes))
