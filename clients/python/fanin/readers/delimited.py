"""Split text into a table of cells, remembering the line of each row."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fanin.errors import InvalidArgument, quote
from fanin.readers.layout import DELIMITERS, Layout, find_layout, names_the_ends, split
from fanin.readers.table import Table, matches, to_numpy

_SAMPLE_ROWS = 200
_MAX_ROW_BYTES = 1 << 17  # The longest cell that Python's csv module takes.
_QUOTED = r'"(?:[^"]|"")*"'


def read_table(text: bytes, wanted: Sequence[str], holds: str = "edges") -> Table:
    """Parse the output of `to_utf8`. `wanted` are names that the caller expects in the header."""
    has_quotes = b'"' in text
    records, lines = _records(text, has_quotes)
    bare = pc.utf8_ltrim(records, ' \t\n\v\f,;|"\u00a0')
    is_comment = _is_comment(records)
    is_row = ~is_comment & (to_numpy(pc.binary_length(bare)) > 0)
    comments, comment_lines = records.filter(is_comment), lines[is_comment]
    rows, lines = records.filter(is_row), lines[is_row]
    if not len(rows):
        raise InvalidArgument(f"the file has no {holds}: it is empty, or all comments")
    if b" # " in text or b"\t# " in text:
        # Only after numbers: elsewhere '#' may be part of a name.
        rows = pc.replace_substring_regex(rows, r"^([-+.,;eE\d \t]*\d)[ \t]+# .*", r"\1")

    sample = [row.rstrip("\n") for row in rows[:_SAMPLE_ROWS].to_pylist()]
    layout = find_layout(sample, lines[:_SAMPLE_ROWS].tolist(), wanted)
    names, start = layout.names, layout.titles
    notes = [f"{DELIMITERS[layout.delimiter]}-separated"]
    if start:
        notes.append(f"title skipped above line {lines[start]}")
    header_line = lines[start]
    if names is None and (above := int(np.searchsorted(comment_lines, lines[start]))):
        names = _commented_header(comments[above - 1].as_py(), layout, wanted)
        if names:
            header_line = comment_lines[above - 1]
            comments, comment_lines = comments[above:], comment_lines[above:]
    notes.append(f"header on line {header_line}" if names else "no header")
    if names and any("\ufffd" in name for name in names):
        raise InvalidArgument(f"line {header_line}: the header {quote(names)} is not UTF-8; save it as UTF-8")

    columns = _cells(rows[start:], lines[start:], layout, has_quotes)
    skip = int(layout.names is not None)
    doubtful = _doubtful_comment(comments, comment_lines, layout)
    return Table([column[skip:] for column in columns], names, lines[start + skip :], layout.delimiter, notes, doubtful)


def read_rows(text: bytes, delimiter: str, first_line: int = 1) -> Table:
    """Parse the output of `to_utf8` where the format fixes the layout: no title, header or quotes."""
    records, lines = _records(text, has_quotes=False)
    is_row = ~_is_comment(records) & (to_numpy(pc.binary_length(pc.utf8_trim_whitespace(records))) > 0)
    rows, lines = records.filter(is_row), lines[is_row] + (first_line - 1)
    if not len(rows):
        return Table([], None, lines, delimiter)
    if b'"' in text and (quoted := to_numpy(pc.match_substring(rows, '"'))).any():
        raise InvalidArgument(f"line {lines[quoted.argmax()]} has a quote; this format has only plain numbers")
    layout = Layout(delimiter, 0, None, len(split(rows[0].as_py(), delimiter)))
    return Table(_cells(rows, lines, layout, has_quotes=False), None, lines, delimiter)


def _records(text: bytes, has_quotes: bool) -> tuple[pa.Array, np.ndarray]:
    """Lines with their line feeds, joined where a quoted cell spans several, and the number of each."""
    offsets = np.append(0, np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1)
    records, lines = _slices(text, offsets), np.arange(1, len(offsets))
    if has_quotes:
        odd = to_numpy(pc.count_substring(records, '"')) % 2 == 1
        # A quote in a comment opens nothing, but a line that only looks like one can close a cell.
        toggles, inside = np.flatnonzero(odd), False
        for line, is_comment in zip(toggles, _is_comment(records.take(toggles)), strict=True):
            odd[line] = inside or not is_comment
            inside ^= odd[line]
        closed = np.append(True, ~np.logical_xor.accumulate(odd))
        closed[-1] = True  # An unclosed quote runs to the end, and is refused with its row.
        records, lines = _slices(text, offsets[closed]), lines[closed[:-1]]
        offsets = offsets[closed]
    if (long := np.diff(offsets) >= _MAX_ROW_BYTES).any():
        row = int(long.argmax())
        raise InvalidArgument(
            f"line {lines[row]} starts a row over {_MAX_ROW_BYTES} bytes: {quote(records[row].as_py())}; "
            "put one edge on a line, and close every quote"
        )
    return records, lines


def _slices(text: bytes, offsets: np.ndarray) -> pa.Array:
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(text))


def _is_comment(records: pa.Array) -> np.ndarray:
    bare = pc.ascii_ltrim_whitespace(records)
    marked = to_numpy(pc.or_(pc.starts_with(bare, "#"), pc.starts_with(bare, "%")))
    # A spreadsheet's error value is a missing id.
    marked[marked] = ~matches(bare.filter(marked), r"(?s)#(N/A|[A-Z/0]+[!?])[\t,;].*")
    return marked


def _commented_header(comment: str, layout: Layout, wanted: Sequence[str]) -> list[str] | None:
    """The names in a comment just above the edges, as SNAP and numpy.savetxt write them."""
    for delimiter in (layout.delimiter, " "):
        names = split(comment.strip().lstrip("#% "), delimiter)
        if len(names) == layout.width and names_the_ends(names, wanted):
            return names
    return None


def _doubtful_comment(comments: pa.Array, lines: np.ndarray, layout: Layout) -> tuple[int, str] | None:
    """The first comment that could be an edge from an id such as '#python'."""
    gap = r" \t" if layout.delimiter == " " else re.escape(layout.delimiter)
    row = rf"\s*[#%][^\s#%][^{gap}]*[{gap}].*\n"
    gaps = to_numpy(pc.count_substring_regex(pc.ascii_trim_whitespace(comments), f"[{gap}]+"))
    found = np.flatnonzero(matches(comments, row) & (gaps < layout.width))
    return (lines[found[0]], comments[found[0]].as_py().strip()) if len(found) else None


def _cells(rows: pa.Array, lines: np.ndarray, layout: Layout, has_quotes: bool) -> list[pa.Array]:
    tidy = _tidy_quoted(rows, lines, layout.delimiter) if has_quotes else rows
    if layout.delimiter == " ":
        tidy = pc.ascii_trim_whitespace(tidy)
        if has_quotes:
            tidy = pc.replace_substring_regex(tidy, rf'({_QUOTED}|[^\s"]+)[ \t]*', r"\1 ")
            tidy = pc.ascii_rtrim_whitespace(tidy)
        else:
            tidy = pc.binary_join(pc.ascii_split_whitespace(tidy), pa.scalar(" ", tidy.type))
    else:
        tidy = pc.ascii_rtrim(tidy, "\n")
    whole = pc.binary_join(pa.LargeListArray.from_arrays([0, len(tidy)], tidy), pa.scalar("\n", tidy.type))

    ragged = []

    def note(row: csv.InvalidRow) -> str:
        ragged.append(row)
        return "error"

    names = [str(column) for column in range(layout.width)]
    try:
        table = csv.read_csv(
            pa.BufferReader(whole[0].as_buffer()),
            csv.ReadOptions(column_names=names, use_threads=False),  # Threads would lose the row numbers.
            csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=has_quotes, invalid_row_handler=note),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise InvalidArgument(f"the file cannot be read as CSV: {quote(str(error))}") from None
        row = ragged[0].number - 1
        raise InvalidArgument(
            f"line {lines[row]} is {quote(rows[row].as_py().strip())}, with {ragged[0].actual_columns} "
            f"{DELIMITERS[layout.delimiter]}-separated columns where line {lines[0]} has {layout.width}; "
            "give every row the same columns, or start a line that is not an edge with '#'"
        ) from None
    return [pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns]


def _tidy_quoted(rows: pa.Array, lines: np.ndarray, delimiter: str) -> pa.Array:
    """Refuse stray quotes, which would swallow other cells, and drop spaces that hide an opening quote."""
    gap = r" \t" if delimiter == " " else re.escape(delimiter)
    cell = rf'( *{_QUOTED} *|[^{gap}"\n]*| *[^{gap}" \n][^{gap}\n]*)'
    if not (fine := matches(rows, rf"{cell}([{gap}]{cell})*\n")).all():
        row = int(fine.argmin())
        raise InvalidArgument(
            f"line {lines[row]} has a stray or unclosed quote: {quote(rows[row].as_py().strip())}; "
            "put quotes around the whole cell, and double those inside it"
        )
    if delimiter == " " or not to_numpy(pc.match_substring(rows, ' "')).any():
        return rows
    return pc.replace_substring_regex(rows, rf" *({_QUOTED}|[^{gap}\n]*) *([{gap}\n])", r"\1\2")
