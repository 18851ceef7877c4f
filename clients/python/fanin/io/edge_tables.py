"""A table with a row per edge, as a graph: an edge list, triples, or Gephi's edge table."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from fanin.errors import InvalidArgument, quote
from fanin.io.endpoints import choose_endpoints, find_column, holds_words, refuse_matrix
from fanin.io.fields import pandas_index, read_fields
from fanin.io.graph_file import ENDS, GraphFile, group_rows, plain_graph
from fanin.io.id_columns import id_column, integers_of
from fanin.io.ids import read_ends
from fanin.io.layout import counts_columns
from fanin.io.meanings import Meanings
from fanin.io.names import RELATION, kind_of_node, known_pair, plain
from fanin.io.options import OF_TABLES, Options
from fanin.io.table import Table, is_text, matches, to_numpy
from fanin.protocol.commands import MAX_COUNT

_SAMPLE_ROWS = 100_000


def read_edge_table(table: Table, options: Options, integer_keys: bool = True) -> GraphFile:
    """Without `integer_keys`, integer ids are positions even if `num_nodes` is not given."""
    if table.typed:
        options.refuse(table.notes[0], *OF_TABLES)
    direction, both_ways = _gephi_direction(table)
    ends, relation = _choose_columns(table, options.columns, direction)
    if options.columns is None and not table.typed:
        refuse_matrix(table)
    are_keys = integer_keys or any(is_text(table.columns[end]) for end in ends)
    if options.num_nodes is None and not are_keys and len(table.lines):
        src, dst = (_nodes_needed(table, end) for end in ends)
        options = replace(options, num_nodes=(src, dst) if options.has_two_types else max(src, dst))
    positions, nodes = read_ends(table, ends, options)
    used = {column for column in (*ends, relation, direction) if column is not None}
    meanings = Meanings(options.categories, options.day_first)
    fields, field_notes = read_fields(table, used | pandas_index(table), meanings=meanings)
    notes, groups = [*table.notes, _doubtful_header(table, options), _describe_ends(table, ends, options)], None
    if relation is None:
        field_notes.append(_doubtful_types(table, ends, options))
    elif groups := group_rows([id_column(table, relation)], "relation"):
        notes.append(f"triples, with {len(groups)} relations named by {table.label(relation)}")
    graph = plain_graph(positions, fields, nodes, options, [*notes, ENDS, *field_notes], both_ways, groups)
    return replace(graph, codings={(e, name): x for e in graph.relations for name, x in meanings.codings.items()})


def _describe_ends(table: Table, ends: tuple[int, int], options: Options) -> str:
    names = table.names or ()
    is_guess = options.columns is None and ends == (0, 1) and len(names) > 2 and known_pair(names) is None
    doubt = " (the first two: pass 'columns' if they are not the ends)" if is_guess else ""
    return f"edges from {table.label(ends[0])} to {table.label(ends[1])}{doubt}"


def _doubtful_types(table: Table, ends: tuple[int, int], options: Options) -> str:
    """User 1 and movie 1 become one node. A file cannot say that they differ, but its header can suggest it."""
    names = [table.names[end] for end in ends] if table.names else ["user", "item"]
    kinds = tuple(map(kind_of_node, names))
    is_plain = known_pair(names) or kinds[0] == kinds[1] or not all(kinds) or not (table.names or table.columns[2:])
    if is_plain or options.ntypes or isinstance(options.num_nodes, tuple):
        return ""
    return f"an id is the same node at either end: for a bipartite graph, pass ntypes={quote(kinds)}"


def _nodes_needed(table: Table, column: int) -> int:
    ids = integers_of(table, column)
    table.refuse((ids < 0) | (ids >= MAX_COUNT), column, "which is no position; pass keyed=True if ids are keys")
    return int(ids.max()) + 1


def _gephi_direction(table: Table) -> tuple[int | None, np.ndarray | bool]:
    """The column `Type`, if it says Directed or Undirected, and the rows that go both ways."""
    for column, name in enumerate(table.names or ()):
        if plain(name) == "type" and is_text(cells := table.columns[column]):
            cells = cells.fill_null("")
            both_ways = matches(cells, "(?i:undirected|mutual)")
            known, empty = both_ways | matches(cells, "(?i:directed)"), matches(cells, "")
            if known.any() and 2 * known.sum() >= (~empty).sum():
                table.refuse(~(known | empty), column, "among directions; write Directed or Undirected")
                return column, both_ways
    return None, False


def _choose_columns(
    table: Table, columns: Sequence[str | int] | None, direction: int | None
) -> tuple[tuple[int, int], int | None]:
    """The two ends, and the column that names each edge's relation."""
    if columns is not None and len(columns) == 3:
        head, relation, tail = (find_column(table, column) for column in columns)
        if len({head, relation, tail}) < 3:
            raise InvalidArgument("'columns' names a column twice; pass the head, the relation and the tail")
        return (head, tail), relation
    if columns is None and len(table.columns) >= 3:
        if table.names is None:
            if _are_triples(table):
                return (0, 2), 1
        elif known_pair(table.names) is None and re.fullmatch(f"{RELATION}|r|p", plain(table.names[1])):
            return (0, 2), 1
    ends = choose_endpoints(table, columns)
    if columns is None and table.names:
        of_triples = plain(table.names[ends[0]]).startswith(("head", "subject"))
        for column, name in enumerate(map(plain, table.names)):
            between = ends[0] < column < ends[1] and name in ("type", "label") and column != direction
            if (re.fullmatch(RELATION, name) or between) and (of_triples or holds_words(table, column)):
                return ends, column
    return ends, None


def _are_triples(table: Table) -> bool:
    """Whether the middle of three unnamed columns names relations, and the third nodes."""
    if not holds_words(table, 1) or holds_words(table, 0) != holds_words(table, 2):
        return False
    first, second, third = (cells[:_SAMPLE_ROWS].unique() for cells in table.columns[:3])
    if not holds_words(table, 0) and not matches(third, r"[+-]?\d+").all():
        return False
    in_second, in_third = (to_numpy(pc.is_in(first, value_set=other)).sum() for other in (second, third))
    return in_third > in_second or (in_second == 0 and len(second) <= len(third))


def _doubtful_header(table: Table, options: Options) -> str:
    is_first = table.names is None and options.header is None and table.delimiter != " " and 1 in table.lines[:1]
    if not is_first or not counts_columns([cells[0].as_py() for cells in table.columns]):
        return ""
    return "line 1 is read as an edge: pass header=True if it only numbers the columns"
