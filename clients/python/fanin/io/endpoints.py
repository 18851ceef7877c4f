"""Choose the source and destination columns."""

from collections.abc import Sequence

from fanin.errors import InvalidArgument, quote
from fanin.io.layout import counts_columns
from fanin.io.names import is_misplaced, known_pair, plain
from fanin.io.table import MISSING, NUMERAL, Table, is_text, matches

_FIX = "name the source and the destination with 'columns'"
_NOUGHTS = r"([.,]0*)?(e\+00)?"
_DATE = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?"


def choose_endpoints(table: Table, columns: Sequence[str | int] | None) -> tuple[int, int]:
    if columns is not None:
        src, dst = (find_column(table, column) for column in columns)
        if src == dst:
            raise InvalidArgument(f"'columns' names {table.label(src)} twice; pass two different columns")
        return src, dst
    if len(table.columns) < 2:
        raise InvalidArgument("the file has one column; put a source and a destination on each line")
    if table.names is None:
        _refuse_triples(table)
    elif pair := known_pair(table.names):
        for found in pair:
            if len(found) > 1:
                raise InvalidArgument(f"both {' and '.join(map(table.label, found[:2]))} could hold ids; {_FIX}")
        return pair[0][0], pair[1][0]
    elif is_misplaced(table.names[0], 0) or is_misplaced(table.names[1], 1):
        raise InvalidArgument(f"the header {quote(table.names)} does not begin with an edge's two ends; {_FIX}")
    if len(table.columns) > 2 and _holds_dates(table, 0) != _holds_dates(table, 1):
        dated = table.label(int(_holds_dates(table, 1)))
        raise InvalidArgument(f"the first two columns may not be an edge's ends, since {dated} holds dates; {_FIX}")
    return 0, 1


def refuse_matrix(table: Table) -> None:
    """An adjacency matrix would pass for a few edges between the nodes 0 and 1."""
    size, names = len(table.columns), table.names
    if size < 3 or len(table.lines) < 2 or (names and known_pair(names)):
        return
    is_labelled = names is not None and table.columns[0][:size].to_pylist() == names[1:]
    skip = int(counts_columns([cells[0].as_py() for cells in table.columns]))
    is_square = len(table.lines) - skip == size
    is_binary = all(matches(cells[skip:1000], f"[01]{_NOUGHTS}").all() for cells in table.columns)
    is_hollow = is_square and all(matches(x[skip + at :][:1], f"0{_NOUGHTS}")[0] for at, x in enumerate(table.columns))
    is_wide = not names and ((is_binary and size > 3) or (is_square and size > 8))
    if is_labelled or is_hollow or is_wide or (is_binary and is_square):
        raise InvalidArgument(
            f"the {size} columns read as an adjacency matrix, not as an edge on each line; save it as an edge list "
            "or with scipy.sparse.save_npz, or pass columns=(0, 1) if each line is an edge"
        )


def holds_words(table: Table, column: int) -> bool:
    cells = table.columns[column][:100_000].drop_null()
    return is_text(cells) and 2 * matches(cells, f"{NUMERAL}|{MISSING}").sum() < len(cells)


def _holds_dates(table: Table, column: int) -> bool:
    cells = table.columns[column][:1000].drop_null()
    return is_text(cells) and len(cells) > 0 and bool(matches(cells, _DATE).all())


def find_column(table: Table, column: str | int, argument: str = "'columns'") -> int:
    if not isinstance(column, str):
        if column >= len(table.columns):
            raise InvalidArgument(f"{argument} has {column}, but the columns are 0 to {len(table.columns) - 1}")
        return int(column)
    if table.names is None:
        raise InvalidArgument(f"{argument} has {quote(column)}, but no header does; pass an index from 0")
    found = [at for at, name in enumerate(table.names) if name == column]
    found = found or [at for at, name in enumerate(table.names) if plain(name) == plain(column)]
    if len(found) != 1:
        raise InvalidArgument(
            f"{argument} has {quote(column)}, which the header {quote(table.names)} has {len(found)} times; "
            "pass a name that it has once, or an index from 0"
        )
    return found[0]


def _refuse_triples(table: Table) -> None:
    """Without a header, a third column as like the first as the second is may be the destination."""
    if len(table.columns) < 3 or matches(table.columns[2][:1000], MISSING).all():
        return
    first, second, third = (holds_words(table, column) for column in range(3))
    if first == third and (first or second):
        raise InvalidArgument(
            f"line {table.lines[0]} is {quote([cells[0].as_py() for cells in table.columns[:3]])}, which may be "
            "'head relation tail'; pass columns=(0, 2) if so, or columns=(0, 1)"
        )
