"""Finds the header among the first lines of a text file."""

import csv
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, TextIO

from rgu_opt.formats.columns import LABELS, Names
from rgu_opt.support.errors import InputError

HEADER_WITHIN = 50
LONGEST_HEADER = 100_000
_SEPARATORS = ",;\t|"


class Header(NamedTuple):
    line: int  # the last one that it takes, from 1
    cells: list[str]
    separator: str


def find_header(file: TextIO, names: Names) -> Header | None:
    """The first line with the most known names, as a title may have some. Rewinds the file."""
    head = [file.readline(LONGEST_HEADER) for _ in range(HEADER_WITHIN)]
    file.seek(0)
    most, best = 0.0, None
    for start in range(len(head)):
        # R's write.table puts spaces between quoted names.
        for separator in _SEPARATORS + " " * head[start].startswith('"'):
            reader = csv.reader(head[start:], delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):
                cells, line = next(reader), start + reader.line_num
                if sum(map(bool, cells)) < 2:
                    continue
                score = _known_count(cells, names) or 0.5 * _heads_a_matrix(cells, next(reader, []))
                if score > most:
                    most, best = score, Header(line, cells, separator)
        if best and not start and most >= 3 and _heads_data(head, best.separator, names):
            break  # what looks like a header further down is part of a label
    return best and _with_row_names(best, head)


def _known_count(cells: list[str], names: Names) -> int:
    try:
        return len({*LABELS, "probability"}.intersection(names(cells)))
    except InputError:  # two usual names for one column. The reader will say so
        return 2


def _heads_a_matrix(cells: list[str], below: list[str]) -> bool:
    """Whether the next line has one of these cells as its label, and then a number."""
    labels = cells if len(below) > len(cells) else cells[1:]
    fits = len(below) >= len(cells) and below[0] != "" and below[0] in labels and "" not in below
    return fits and any(letter.isdigit() for letter in below[1])


def _heads_data(head: list[str], separator: str, names: Names) -> bool:
    """Whether the first line is full, and the next is as wide and no better as a header."""
    with suppress(csv.Error):
        reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
        first, second = next(reader), next(reader, [])
        fits = all(first) and len(first) == len(second)
        return fits and _known_count(second, names) <= _known_count(first, names)
    return False


def _with_row_names(header: Header, head: list[str]) -> Header:
    """R gives its row names no header cell. A decimal comma also adds a cell, but quotes none."""
    below = [text for text in head[header.line : -1] if text.strip()]
    with suppress(csv.Error):
        lines = list(islice(csv.reader(below, delimiter=header.separator), HEADER_WITHIN))
        longer = all(len(line) == len(header.cells) + 1 and line[-1] for line in lines)
        firsts = [line[0] for line in lines]
        quoted = all(text[0] == '"' for text in below) and len(set(firsts)) == len(firsts)
        counted = firsts == [str(k + 1) for k in range(len(lines))]
        if (
            lines
            and longer
            and (quoted or counted)
            and (header.separator != "," or (quoted and counted))
        ):
            return header._replace(cells=["", *header.cells])
    return header
