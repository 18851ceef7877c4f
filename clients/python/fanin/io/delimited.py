"""Split text into a table of cells, remembering the line of each row."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fanin.errors import InvalidArgument, quote
from fanin.io.content import Text
from fanin.io.layout import STAND_IN, Layout, find_layout, names_the_ends, split
from fanin.io.options import Options
from fanin.io.table import NUMERAL, Table, chain, matches, text_array, to_numpy

Rows = tuple[pa.Array, np.ndarray]  # Records with their line feeds, and the line on which each starts.

_SAMPLE_ROWS = 200
_MAX_ROW_BYTES = 1 << 17  # The longest cell that Python's csv module takes.
_QUOTED = r'"(?:[^"]|"")*"'


def read_table(text: Text, wanted: Sequence[str], options: Options, holds: str = "edges") -> Table:
    """Parse text whose layout is to be found. `wanted` are names that the caller expects in the header."""
    comments: list[Rows] = []
    head: list[Rows] = []
    blocks = split_rows(text, comments)
    while sum(len(lines) for _, lines in head) < _SAMPLE_ROWS and (block := next(blocks, None)):
        head.append(block)
    if not head:
        raise InvalidArgument(f"the file has no {holds}: it is empty, or all comments")
    rows, lines = pa.concat_arrays([rows for rows, _ in head]), np.concatenate([lines for _, lines in head])
    sample = [row.rstrip("\n") for row in rows[:_SAMPLE_ROWS].to_pylist()]
    layout = find_layout(sample, lines[:_SAMPLE_ROWS].tolist(), wanted, options)
    names, start, header_line, prose_ends = layout.names, layout.start, lines[layout.start], 0
    first = start + (names is not None)
    _tidy(rows[start:first], lines[start:], layout.delimiter)
    if options.header is not False and (names is None or re.fullmatch(NUMERAL, names[0])):
        above = [(line, texts[at]) for texts, of in comments for at, line in enumerate(of[of < header_line])]
        if above and (found := _commented_header(above[-1][1].as_py(), layout, wanted)):
            names, first, header_line, prose_ends = found, start, above[-1][0], above[-1][0]
    notes = [layout.style, f"title skipped above line {lines[start]}" if start else ""]
    notes.append(f"header on line {header_line}" if names else "no header")
    table = _table(itertools.chain([(rows[first:], lines[first:])], blocks), layout, lines[start])
    return replace(table, names=names, notes=notes, doubtful_comment=_doubtful_comment(comments, prose_ends, layout))


def read_rows(text: Text, delimiter: str, width: int | None = None, after: int = 0) -> Table:
    """Parse the lines `after` that one, where the format fixes the layout: no title and no header."""
    blocks = split_rows(text, [], after, fixed=True)
    if (first := next(blocks, None)) is None:
        return Table([text_array([])] * (width or 0), None, np.zeros(0, np.int64), delimiter)
    layout = Layout(delimiter, 0, None, len(split(first[0][0].as_py(), delimiter)))
    if width not in (None, layout.width):
        raise InvalidArgument(f"line {first[1][0]} has {layout.width} columns, but this format has {width}")
    return _table(itertools.chain([first], blocks), layout, first[1][0])


def split_rows(text: Text, comments: list[Rows], after: int = 0, fixed: bool = False) -> Iterator[Rows]:
    """Each block's rows, if it has any. Comments go to `comments`. With a `fixed` layout, a row is one line."""
    for block, records, lines in _records(text.blocks(), fixed):
        is_comment = _is_comment(records)
        comments.append((records.filter(is_comment), lines[is_comment]))
        bare = pc.utf8_trim_whitespace(records) if fixed else pc.utf8_ltrim(records, ' \t\n\v\f,;|"\u00a0')
        is_row = ~is_comment & (to_numpy(pc.binary_length(bare)) > 0) & (lines > after)
        rows = records if is_row.all() else records.filter(is_row)
        if b" # " in block or b"\t# " in block:
            # Only after numbers: elsewhere '#' may be part of a name.
            rows = pc.replace_substring_regex(rows, r"^([-+.,;eE\d \t]*\d)[ \t]+# .*", r"\1")
        if len(rows):
            yield rows, lines[is_row]


def _records(blocks: Iterable[bytes], fixed: bool) -> Iterator[tuple[bytes, pa.Array, np.ndarray]]:
    """Each block with its lines, joined where a quoted cell spans several, and the number of each."""
    rest, line = b"", 1
    for block in blocks:
        block = rest + block
        offsets = np.append(0, np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1)
        lines = np.arange(line, line + len(offsets), dtype=np.uint32)
        if b'"' in block and not fixed:
            odd = to_numpy(pc.count_substring(records := _slices(block, offsets), '"')) % 2 == 1
            # A quote in a comment opens nothing, but a line that only looks like one can close a cell.
            toggles, inside = np.flatnonzero(odd), False
            for at, is_comment in zip(toggles, _is_comment(records.take(toggles)), strict=True):
                odd[at] = inside or not is_comment
                inside ^= odd[at]
            closed = np.append(True, ~np.logical_xor.accumulate(odd))
            offsets, lines = offsets[closed], lines[closed]
        if (long := np.diff(offsets, append=len(block)) >= _MAX_ROW_BYTES).any():
            raise InvalidArgument(
                f"line {lines[long.argmax()]} starts a row over {_MAX_ROW_BYTES} bytes; "
                "put one edge on a line, and close every quote"
            )
        rest, line = block[offsets[-1] :], int(lines[-1])
        yield block, _slices(block, offsets), lines[:-1]
    # An unclosed quote runs to the end, and is refused with its row.
    yield rest, _slices(rest, np.array([0, len(rest)])), np.array([line], np.uint32)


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


def _doubtful_comment(comments: list[Rows], after: int, layout: Layout) -> tuple[int, str] | None:
    """The first comment that could be an edge from an id such as '#python'."""
    gap = r" \t" if layout.delimiter == " " else re.escape(layout.delimiter)
    for texts, lines in comments:
        gaps = to_numpy(pc.count_substring_regex(pc.ascii_trim_whitespace(texts), f"[{gap}]+"))
        is_like = matches(texts, rf"\s*[#%][^\s#%][^{gap}]*[{gap}].*\n") & (gaps < layout.width) & (lines > after)
        if is_like.any():
            return lines[is_like.argmax()], texts[is_like.argmax()].as_py().strip()
    return None


def _table(blocks: Iterable[Rows], layout: Layout, first_line: int) -> Table:
    pieces: list[list[pa.Array]] = [[] for _ in range(layout.width)]
    numbers = []
    for rows, lines in blocks:
        numbers.append(lines)
        for column, cells in zip(pieces, _cells(rows, lines, layout, first_line), strict=True):
            column.append(cells)
    columns = [chain(pieces.pop(0)).combine_chunks() for _ in range(layout.width)]  # Only one is held twice.
    return Table(columns, None, np.concatenate(numbers), layout.delimiter)


def _cells(rows: pa.Array, lines: np.ndarray, layout: Layout, first_line: int) -> list[pa.Array]:
    delimiter, names = layout.delimiter, [str(column) for column in range(layout.width)]
    mark = delimiter if len(delimiter.encode()) == 1 else STAND_IN
    tidy = _tidy(rows, lines, delimiter)
    whole = pc.binary_join(pa.LargeListArray.from_arrays([0, len(tidy)], tidy), pa.scalar("\n", tidy.type))
    ragged: list[csv.InvalidRow] = []

    def note(row: csv.InvalidRow) -> str:
        ragged.append(row)
        return "error"

    try:
        table = csv.read_csv(
            pa.BufferReader(whole[0].as_buffer() if len(rows) else b"\n"),
            csv.ReadOptions(column_names=names, use_threads=False),  # Threads would lose the row numbers.
            csv.ParseOptions(delimiter=mark, newlines_in_values=True, invalid_row_handler=note),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise InvalidArgument(f"the file cannot be read as CSV: {quote(str(error))}") from None
        row = ragged[0].number - 1
        raise InvalidArgument(
            f"line {lines[row]} is {quote(rows[row].as_py().strip())}, with {ragged[0].actual_columns} "
            f"{layout.style} columns where line {first_line} has {len(names)}; "
            "give every row the same columns, start a line that is not an edge with '#', or pass 'delimiter'"
        ) from None
    columns = [pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns]
    return columns if mark == delimiter else [pc.replace_substring(column, mark, delimiter) for column in columns]


def _tidy(rows: pa.Array, lines: np.ndarray, delimiter: str) -> pa.Array:
    """Rows as Arrow's parser takes them. A stray quote is refused, since it would swallow other cells."""
    tidy = rows
    if len(delimiter.encode()) > 1:
        tidy, delimiter = pc.replace_substring(rows, delimiter, STAND_IN), STAND_IN
    gap = r" \t" if delimiter == " " else re.escape(delimiter)
    cell = rf'( *{_QUOTED} *|[^{gap}"\n]*| *[^{gap}" \n][^{gap}\n]*)'
    has_quotes = to_numpy(pc.match_substring(tidy, '"')).any()
    if has_quotes and not (fine := matches(tidy, rf"{cell}([{gap}]{cell})*\n")).all():
        raise InvalidArgument(
            f"line {lines[fine.argmin()]} has a stray or unclosed quote: {quote(rows[fine.argmin()].as_py().strip())}; "
            "put quotes around the whole cell, and double those inside it"
        )
    if delimiter == " ":
        tidy = pc.ascii_trim_whitespace(tidy)
        if not has_quotes:
            return pc.binary_join(pc.ascii_split_whitespace(tidy), pa.scalar(" ", tidy.type))
        return pc.ascii_rtrim_whitespace(pc.replace_substring_regex(tidy, rf'({_QUOTED}|[^\s"]+)[ \t]*', r"\1 "))
    if has_quotes and to_numpy(pc.match_substring(tidy, ' "')).any():  # The space would hide an opening quote.
        tidy = pc.replace_substring_regex(tidy, rf" *({_QUOTED}|[^{gap}\n]*) *([{gap}\n])", r"\1\2")
    return pc.ascii_rtrim(tidy, "\n")
