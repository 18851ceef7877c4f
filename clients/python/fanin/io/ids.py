"""The ends of a table's edges. In text, any cell may be a stray header, a gap or a mangled number."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fanin.errors import InvalidArgument, quote
from fanin.io.id_columns import NO_ID, Keys, encode, id_column, number_keys, positions_of, sort_keys, whole_numbers
from fanin.io.options import NodeCounts, Options
from fanin.io.table import INTEGER, MISSING, NUMERAL, Table, matches, to_int64, to_numpy

Nodes = NodeCounts | list[Keys]  # How many there are; or their keys, in one set or in one for each end.


def read_ends(table: Table, ends: Sequence[int], options: Options) -> tuple[list[np.ndarray], Nodes]:
    """The positions of the sources and of the destinations, and the nodes that they are among."""
    if (count := options.num_nodes) is not None:
        return positions_of(table, ends, count, fix=", or leave out 'num_nodes' to read ids as keys"), count
    if not len(table.lines):
        raise InvalidArgument("the file has no edges; pass 'num_nodes' if that is intended")
    sets = [
        number_keys([id_column(table, end) for end in side]) if table.typed else _Ids(table, side).number(options)
        for side in ([ends[:1], ends[1:]] if options.has_two_types else [ends])
    ]
    return [column for positions, _ in sets for column in positions], [keys for _, keys in sets]


class _Ids:
    """The distinct ids of columns of text, so that each is checked and parsed once."""

    def __init__(self, table: Table, ends: Sequence[int]) -> None:
        codes, self.values = encode([table.columns[end] for end in ends])
        self.table, self.ends, self.codes = table, tuple(ends), codes.reshape(len(ends), -1)

    def number(self, options: Options) -> tuple[list[np.ndarray], Keys]:
        self._refuse(matches(self.values, ""), NO_ID)
        if (integers := to_int64(whole_numbers(self.values))) is None:
            self._check_text(options)
        elif (padded := matches(self.values, r"[+-]?0\d+(\.0+)?|\+\d+(\.0+)?")).any():
            _, rank, counts = np.unique(integers, return_inverse=True, return_counts=True)
            self._refuse(padded & (counts[rank] > 1), "a number that is also spelled another way; spell it one way")
        return list(self.codes), sort_keys(self.codes, self.values if integers is None else pa.array(integers))

    def _refuse(self, bad: np.ndarray, problem: str) -> None:
        """Raise for the first line that has one of the `bad` values, if any does."""
        if bad.any():
            row, side = divmod(int(bad[self.codes].T.argmax()), len(self.ends))
            raise self.table.error(row, self.ends[side], problem)

    def _check_text(self, options: Options) -> None:
        """Any cell can pass for a text key, so look for the signs of one that is not."""
        table, values, is_chosen = self.table, self.values, options.columns is not None
        if not pc.all(pc.string_is_ascii(values)).as_py():
            forms, _ = encode([pc.utf8_normalize(values, "NFD")])
            twice = np.bincount(forms)[forms] > 1
            self._refuse(twice, "whose accents are encoded in two ways; normalise the file to Unicode NFC")
        if table.names:
            repeated = np.all([to_numpy(pc.equal(table.columns[end], table.names[end])) for end in self.ends], axis=0)
            table.refuse(repeated, self.ends[0], "so the header is repeated; remove the line")

        missing, integer = matches(values, MISSING), matches(values, INTEGER)
        # Two dots or more make an address or a version, unless they group thousands.
        numeral = matches(values, NUMERAL) & ~matches(values, r"\d+(\.\d+){3}|\d+\.\d{1,2}\.\d+")
        word = ~(missing | numeral)
        for codes in self.codes:
            # 'NA' is a country and '1.5' a version, but not in a column of numbers.
            if word[codes].mean() < 0.5:
                here = np.bincount(codes, minlength=len(values)) > 0
                self._refuse(here & missing, NO_ID)
                self._refuse(here & numeral & ~integer, "not an id; write plain integers, or check 'columns'")
        if not is_chosen and word[self.codes].mean() <= 0.1:
            self._refuse(word, "among integer ids; correct it, or pass 'columns' to read every id as text")
        if table.doubtful_comment and word[self.codes[0]].any():
            line, text = table.doubtful_comment
            raise InvalidArgument(
                f"line {line} is {quote(text)}, which may be a comment or an edge; "
                f"put a space after {text[0]!r} if it is a comment, else quotes around the id"
            )
        if not is_chosen and options.header is None and table.names is None and len(table.lines) > 4:
            alone = (np.bincount(self.codes.ravel())[self.codes] == 1).all(axis=0)
            if alone[0] and alone[1:].mean() < 0.1 and not matches(values.take(self.codes[:, 0]), r".*\d.*").any():
                raise InvalidArgument(
                    f"line {table.lines[0]} may be a header, since its ids appear nowhere else; "
                    "pass header=True if so, or header=False if it is an edge"
                )
