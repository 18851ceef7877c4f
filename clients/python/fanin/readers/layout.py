"""Find the delimiter, the title rows and the header from the first rows of a file."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fanin.errors import InvalidArgument, quote
from fanin.readers.names import is_header_word, known_pair, plain
from fanin.readers.table import BOOLEAN, MISSING, NUMERAL

DELIMITERS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "pipe", " ": "space"}
_MAX_TITLE_ROWS = 20
_MAX_COLUMNS = 4096
_MIN_EVIDENCE = 3  # Rows that must differ from a header of numbers.

Row = list[str]


@dataclass(frozen=True)
class Layout:
    delimiter: str  # A space stands for any run of spaces and tabs.
    titles: int  # Rows above the header, or above the first edge.
    names: Row | None
    width: int


def split(line: str, delimiter: str) -> Row:
    if delimiter == " ":
        line = line.replace("\t", " ").strip()
    cells = next(csv.reader([line.replace("\n", " ")], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells[: _MAX_COLUMNS + 1]]


def names_the_ends(row: Row, wanted: Sequence[str]) -> bool:
    """Whether a row has the names that the caller asked for, or a well-known pair."""
    asked = bool(wanted) and {plain(name) for name in wanted} <= {plain(cell) for cell in row}
    return asked or known_pair(row) is not None


def find_layout(sample: list[str], lines: Sequence[int], wanted: Sequence[str]) -> Layout:
    """Lay out a file from its first rows, which are on `lines`. `wanted` are names that the header has."""
    tables = {delimiter: [split(line, delimiter) for line in sample] for delimiter in DELIMITERS}
    delimiter = _choose_delimiter(tables)
    if delimiter is None:
        # Title rows can outnumber the edges, so a header has the last word.
        headed = (each for each, rows in tables.items() if _named_header(rows, wanted) is not None)
        delimiter = next(headed, None)
    if delimiter is None:
        raise InvalidArgument(
            f"line {lines[0]} is {quote(sample[0])}, and no one delimiter splits the file into ids; "
            "put a source and a destination on each line, with a tab, comma, semicolon or spaces between"
        )
    rows = tables[delimiter]
    if _is_numbered(rows):
        return Layout(delimiter, 1, None, len(rows[0]))
    start = _named_header(rows, wanted)
    start, has_header = _find_start(rows) if start is None else (start, True)
    width = len(rows[start])
    if width > _MAX_COLUMNS:
        raise InvalidArgument(f"line {lines[start]} has over {_MAX_COLUMNS} columns; put one edge on a line")
    return Layout(delimiter, start, rows[start] if has_header else None, width)


def _most(flags: list[bool]) -> bool:
    return 2 * sum(flags) > len(flags)


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMERAL, cell))


def _is_boolean(cell: str) -> bool:
    return bool(re.fullmatch(BOOLEAN, cell))


def _is_word(cell: str) -> bool:
    return not _is_number(cell) and not re.fullmatch(MISSING, cell)


def _choose_delimiter(tables: dict[str, list[Row]]) -> str | None:
    spaced = tables[" "]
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
    return " " if not marks and 2 * sum(len(row) > 1 for row in spaced) >= len(spaced) else None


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


def _find_start(rows: list[Row]) -> tuple[int, bool]:
    """The first row of the table, and whether it is a header."""
    width = Counter(len(row) for row in rows if len(row) > 1).most_common(1)[0][0]
    start = next((at for at, row in enumerate(rows) if len(row) == width and any(row[1:])), 0)
    has_header = _is_header(rows[start], rows[start + 1 :])
    # With no header and ids that are words, a title cannot be told from a damaged edge.
    skippable = has_header or all(map(_is_number, rows[start][:2]))
    if start <= _MAX_TITLE_ROWS and skippable and _are_titles(rows[:start], rows[start:]):
        return start, has_header
    return 0, False


def _is_header(row: Row, body: list[Row]) -> bool:
    if (row[0] == "" and counts_columns(row[1:])) or [plain(cell) for cell in row] in (list("hrt"), list("spo")):
        return True
    if any(map(_is_number, row[:2])) or not _is_new(row, body):
        return False
    for column, name in enumerate(row):
        below = [other[column] for other in body if column < len(other) and other[column]]
        if (
            _is_word(name)
            and not _is_boolean(name)
            and _most([_is_number(cell) or _is_boolean(cell) for cell in below])
        ):
            return True
    return len(row) > 1 and all(map(is_header_word, row[:2]))
