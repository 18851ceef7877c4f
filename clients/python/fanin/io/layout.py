"""Find the delimiter, the title rows and the header from the first rows of a file."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fanin.errors import InvalidArgument, quote
from fanin.io.names import is_header_word, known_pair, plain
from fanin.io.options import DELIMITERS, Options
from fanin.io.table import BOOLEAN, MAX_COLUMNS, MISSING, NUMERAL

_MAX_TITLE_ROWS = 20
_MIN_EVIDENCE = 3  # Rows that must differ from a header of numbers.

Row = list[str]
STAND_IN = "\x01"  # For a delimiter of several bytes, which no CSV parser takes. `Text` has no such character.


@dataclass(frozen=True)
class Layout:
    delimiter: str  # A space stands for any run of spaces and tabs.
    start: int  # The header's row, or else the first edge's.
    names: Row | None
    width: int

    @property
    def style(self) -> str:
        return f"{DELIMITERS.get(self.delimiter, quote(self.delimiter))}-separated"


def split(line: str, delimiter: str) -> Row:
    if delimiter == " ":
        line = line.replace("\t", " ").strip()
    line = line.replace("\n", " ")
    mark = delimiter if len(delimiter) == 1 else STAND_IN
    cells = next(csv.reader([line.replace(delimiter, mark)], delimiter=mark, skipinitialspace=True))
    return [cell.replace(mark, delimiter).strip() for cell in cells[: MAX_COLUMNS + 1]]


def names_the_ends(row: Row, wanted: Sequence[str]) -> bool:
    """Whether a row has the names that the caller asked for, or a well-known pair."""
    asked = bool(wanted) and {plain(name) for name in wanted} <= {plain(cell) for cell in row}
    return asked or known_pair(row) is not None


def find_layout(sample: list[str], lines: Sequence[int], wanted: Sequence[str], options: Options) -> Layout:
    """Lay out a file from its first rows, which are on `lines`. `wanted` are names that the header has."""
    marks = [options.delimiter] if options.delimiter else DELIMITERS
    tables = {delimiter: [split(line, delimiter) for line in sample] for delimiter in marks}
    # Title rows can outnumber the edges, so a header has the last word.
    headed = (each for each, rows in tables.items() if _named_header(rows, wanted) is not None)
    delimiter = options.delimiter or _choose_delimiter(tables) or next(headed, None)
    if delimiter is None or all(len(row) < 2 for row in tables[delimiter]):
        raise InvalidArgument(
            f"line {lines[0]} is {quote(sample[0])}, and no one delimiter splits the file into ids; "
            "put a source and a destination on each line, or pass 'delimiter' with what is between them"
        )
    rows = tables[delimiter]
    if options.header is None and _is_numbered(rows):
        return Layout(delimiter, 1, None, len(rows[0]))
    start = None if options.header is False else _named_header(rows, wanted)
    start, has_header = _find_start(rows, delimiter, options.header) if start is None else (start, True)
    names, body = rows[start], rows[start + 1 :]
    if len(names) > MAX_COLUMNS:
        raise InvalidArgument(
            f"line {lines[start]} has over {MAX_COLUMNS} columns; put one edge on a line, not a matrix"
        )
    if not has_header or not body or any(len(row) == len(names) for row in body):
        return Layout(delimiter, start, names if has_header else None, len(names))
    width = min(len(body[0]), MAX_COLUMNS)
    # R numbers the rows in a first column that has no name, so there the names belong to the last columns.
    is_stated = options.header and [row[0] for row in body] != [str(at + 1) for at in range(len(body))]
    if any(names[width:]) or (not is_stated and any(any(row[len(names) :]) for row in body)):
        raise InvalidArgument(
            f"the header on line {lines[start]} has {len(names)} names, but line {lines[start + 1]} has {width} "
            "columns; name every column, or pass header=True if they name the first ones, or header=False for a title"
        )
    return Layout(delimiter, start, [*names, *[""] * width][:width], width)


def _most(flags: list[bool]) -> bool:
    return 2 * sum(flags) > len(flags)


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMERAL, cell))


def _is_word(cell: str) -> bool:
    return not re.fullmatch(f"{NUMERAL}|{MISSING}", cell)


def _choose_delimiter(tables: dict[str, list[Row]]) -> str | None:
    spaced = tables[" "]
    if _most([len(row) > 2 and row[0].isdecimal() and row[1].isdecimal() for row in tables["::"]]):
        return "::"
    marks = [mark for mark in "\t;,|" if 2 * sum(len(row) > 1 for row in tables[mark]) >= len(spaced)]
    if _most([len(row) > 1 and row[0].isdecimal() and row[1].isdecimal() for row in spaced]):
        # Columns of numbers are often lined up with a mix of tabs and spaces.
        tabbed = tables["\t"]
        untidy = len(set(map(len, tabbed))) > 1 or any(re.fullmatch(r"\d+ +\d+", row[0]) for row in tabbed)
        if "\t" not in marks or (untidy and len(set(map(len, spaced))) == 1):
            return " "
    for mark in marks:
        # A rival inside the ids is the real delimiter, unless it reads as prose: "Smith, Jo".
        rivals = [re.escape(rival) + r"\S" for rival in marks if rival != mark and mark != "\t"]
        ids = ["\n".join(row[:2]) for row in tables[mark]]
        if not any(_most([bool(re.search(rival, pair)) for pair in ids]) for rival in rivals):
            return mark
    # '::' comes last, since it is as often part of an id: Gene::5, fe80::1.
    others = (mark for mark in (" ", "::") if 2 * sum(len(row) > 1 for row in tables[mark]) >= len(spaced))
    return None if marks else next(others, None)


def _are_titles(rows: list[Row], body: list[Row]) -> bool:
    """Whether rows can be skipped. One that starts with a number or a node may be a damaged edge."""
    ids = {cell for row in body for cell in row[:2] if cell}
    return all(not _is_number(row[0]) and row[0] not in ids and re.search(r"[^\d\s]", "".join(row)) for row in rows)


def _is_new(row: Row, body: list[Row]) -> bool:
    """Whether the first two cells are unlike the ids below them: 'node1' is not, above 'node2'."""
    shapes = {re.sub(r"\d+", "0", cell) for other in body if other != row for cell in other[:2]}
    return not any(cell and re.sub(r"\d+", "0", cell) in shapes for cell in row[:2])


def _named_header(rows: list[Row], wanted: Sequence[str]) -> int | None:
    found = [
        start
        for start, row in enumerate(rows[: _MAX_TITLE_ROWS + 1])
        if names_the_ends(row, wanted) and _are_titles(rows[:start], rows[start + 1 :])
    ]
    # A title such as "Flights from A to B" has the names too, but not the width of the last row.
    for start in [start for start in found if len(rows[start]) == len(rows[-1])] or found:
        # A first row of 'from,to' is a header even if a node is called 'to'; 'u,v' may be an edge.
        evident = start == 0 and len(rows[0][0]) != 1
        if wanted or evident or _is_new(rows[start], rows[start + 1 :]):
            return start
    return None


def counts_columns(row: Row) -> bool:
    """Whether a row is 0, 1, 2, ...: the header that pandas writes for unnamed columns."""
    return len(row) > 1 and row == [str(column) for column in range(len(row))]


def _is_numbered(rows: list[Row]) -> bool:
    """Whether the first row numbers the columns, as shown by one that has no other integer."""
    body = rows[1:]
    if not counts_columns(rows[0]) or len(body) < _MIN_EVIDENCE or any(len(row) != len(rows[0]) for row in body):
        return False
    columns = zip(*body, strict=True)
    return any(all(cell and not re.fullmatch(r"[+-]?\d+", cell) for cell in cells) for cells in columns)


def _find_start(rows: list[Row], delimiter: str, header: bool | None) -> tuple[int, bool]:
    """The first row of the table, and whether it is a header."""
    width = Counter(len(row) for row in rows if len(row) > 1).most_common(1)[0][0]
    start = next((at for at, row in enumerate(rows) if len(row) == width and any(row[1:])), 0)
    has_header = _is_header(rows[start], rows[start + 1 :])
    if start and not has_header and header is not False and _has_names(rows[start - 1], rows[start:], delimiter):
        start, has_header = start - 1, True
    has_header = has_header if header is None else header
    # With no header and ids that are words, a title cannot be told from a damaged edge.
    skippable = has_header or all(map(_is_number, rows[start][:2]))
    if start <= _MAX_TITLE_ROWS and skippable and _are_titles(rows[:start], rows[start:]):
        return start, has_header
    return 0, bool(header)


def _has_names(row: Row, body: list[Row], delimiter: str) -> bool:
    """Whether a row of another width than the table reads as a header, and not as a title or a damaged edge."""
    if len(row) < 2 or not all(map(_is_word, row[:2])) or not _is_new(row, body):
        return False
    if delimiter == " ":
        return _most([is_header_word(cell) or "_" in cell for cell in row])
    return any(map(is_header_word, row)) or all(cell.count(" ") < 2 for cell in row)


def _is_header(row: Row, body: list[Row]) -> bool:
    if (row[0] == "" and counts_columns(row[1:])) or [plain(cell) for cell in row] in (list("hrt"), list("spo")):
        return True
    if any(map(_is_number, row[:2])) or not _is_new(row, body):
        return False
    for column, name in enumerate(row):
        below = [other[column] for other in body if column < len(other) and other[column]]
        values = [bool(re.fullmatch(f"{NUMERAL}|{BOOLEAN}", cell)) for cell in (name, *below)]
        if _is_word(name) and not values[0] and _most(values[1:]):
            return True
    return len(row) > 1 and all(map(is_header_word, row[:2]))
