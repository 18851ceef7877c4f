"""A table that the caller already holds, as a graph. It is read as the same table in a Parquet file would be."""

import sys
from typing import Any

import pyarrow as pa

from fanin.errors import InvalidArgument, quote
from fanin.io.columnar import from_arrow
from fanin.io.edge_tables import read_edge_table
from fanin.io.graph_file import GraphFile
from fanin.io.options import Options
from fanin.io.table import Table


def read_frame(frame: Any, keyed: bool, **given: Any) -> GraphFile:
    """A pandas DataFrame, or any table that Arrow can read. Its integer ids are positions unless `keyed`."""
    options = Options(**given)
    if keyed and options.num_nodes is not None:
        raise InvalidArgument("nodes that are named by keys need no 'num_nodes'")
    return read_edge_table(as_table(frame, "'edges'"), options, integer_keys=keyed)


def as_table(frame: Any, label: str) -> Table:
    pandas = sys.modules.get("pandas")
    try:
        if pandas and isinstance(frame, pandas.DataFrame):
            table = pa.Table.from_pandas(_with_index(frame).rename(columns=str), preserve_index=False)
        else:
            table = pa.table(frame)
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        problem = quote(str(error.args[-1] if error.args else error))
        raise InvalidArgument(
            f"{label} cannot be read as a table: {problem}; give each column one type and its own name"
        ) from None
    return from_arrow(table)


def _with_index(frame: Any) -> Any:
    """A named index is data: `groupby` leaves an edge's ends there. One level alone more often names the edges."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if not levels:
        return frame
    flat = frame.reset_index(levels)
    return flat if len(levels) > 1 else flat.iloc[:, [*range(1, flat.shape[1]), 0]]
