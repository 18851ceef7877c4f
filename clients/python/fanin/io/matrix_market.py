"""Matrix Market's coordinate format. A row is a source."""

import re

import numpy as np

from fanin.errors import InvalidArgument, quote
from fanin.io.content import Text
from fanin.io.delimited import read_rows, split_rows
from fanin.io.fields import describe_all, require_numbers
from fanin.io.graph_file import ENDS, GraphFile, matrix_counts, plain_graph
from fanin.io.id_columns import integers_of, positions_of
from fanin.io.options import OF_TABLES, Options
from fanin.io.table import Table

_BANNER = r"%+ ?matrixmarket matrix coordinate (pattern|integer|real|double) (general|symmetric|skew-symmetric)"


def read_matrix_market(text: Text, options: Options) -> GraphFile:
    options.refuse("Matrix Market", "columns", *OF_TABLES)
    line = text.start.lstrip().partition("\n")[0]
    if not (banner := re.fullmatch(_BANNER, " ".join(line.lower().split()))):
        raise InvalidArgument(
            f"the Matrix Market banner is {quote(line)}; a graph is a coordinate matrix of pattern, integer or real "
            "values, and general, symmetric or skew-symmetric"
        )
    kind, symmetry = banner.groups()
    shape, table = _entries(text, width=2 if kind == "pattern" else 3)
    if (is_half := symmetry != "general") and shape[0] != shape[1]:
        raise InvalidArgument(f"the matrix is {symmetry}, but {shape[0]} x {shape[1]}; correct the banner or the size")
    fields = {} if kind == "pattern" else {"weight": _weights(table, kind)}
    src, dst = positions_of(table, (0, 1), shape, first=1)
    if is_half and options.both_ways(True) and (src < dst).any() and (src > dst).any():
        mirrored = np.isin(src * shape[0] + dst, dst * shape[0] + src) & (src < dst)
        table.refuse(mirrored, 0, f"in an entry whose mirror is stored too; a {symmetry} file has one of the two")
    title = f"Matrix Market, {kind} {symmetry}, {shape[0]} x {shape[1]}"
    notes = [title, "edges from row to column", f"{ENDS} from 1", describe_all(fields)]
    nodes = matrix_counts(shape, options.num_nodes)
    graph = plain_graph((src, dst), fields, nodes, options, notes, both_ways=is_half, is_matrix=True)
    if symmetry == "skew-symmetric" and fields:
        np.asarray(next(iter(graph.relations.values())).data["weight"])[len(src) :] *= -1
    return graph


def _entries(text: Text, width: int) -> tuple[tuple[int, int], Table]:
    """The declared shape, and the entries below it."""
    if not (first := next(split_rows(text, [], fixed=True), None)):
        raise InvalidArgument("the Matrix Market file ends before the line that gives its size")
    size, line = first[0][0].as_py().strip(), int(first[1][0])
    if not re.fullmatch(r"[0-9]{1,18}(\s+[0-9]{1,18}){2}", size):
        raise InvalidArgument(f"line {line} is {quote(size)}; give the rows, columns and entries there")
    rows, columns, count = map(int, size.split())
    table = read_rows(text, " ", width, after=line)
    if len(table.lines) != count:
        raise InvalidArgument(
            f"line {line} declares {count:,} entries, but {len(table.lines):,} follow; the file is truncated or damaged"
        )
    return (rows, columns), table


def _weights(table: Table, kind: str) -> np.ndarray:
    if kind == "integer":
        return integers_of(table, 2)
    values = require_numbers(table, 2)
    # Integers that a float would round stay integers.
    return values if values.dtype == np.int64 and (abs(values) > 2**53).any() else values.astype(np.float64)
