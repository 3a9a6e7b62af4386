"""Finds the items of a list that would not be one record each, once they are joined into a file.

The library cuts the text into records and does not say where. This follows its rule: a quote is
special only at the start of a field, and then protects separators and newlines.
"""

from __future__ import annotations

import re
import warnings

_SEPARATORS = ",\t;|"
_SNIFFED_LINES = 20


def are_lines_of_a_file(items: list[str]) -> bool:
    """Each has its own newline, as from an open file, where a blank line is known to be no row."""
    return all(it.endswith("\n") for it in items[:-1]) and not any("\n" in it[:-1] for it in items)


def are_plain_records(lines: list[str], text: str) -> bool:
    """Whether `text`, which joins them, is sure to hold one record for each."""
    return '"' not in text and text.count("\n") == len(lines) and not any(map(str.isspace, lines))


def _guess_separator(lines: list[str]) -> str:
    head = [re.sub(r'"[^"]*"', "", it) for it in lines[:_SNIFFED_LINES]]
    return max(_SEPARATORS, key=lambda s: (sum(s in it for it in head), "".join(head).count(s)))


def find_records(lines: list[str], separator: str) -> tuple[list[int], list[int]]:
    """The places of the lines that start a record, and of the blank ones above the last of those.

    Each line ends in a newline. If one holds several records, it warns and finds nothing.
    """
    separator = "\t" if separator in ("tab", r"\t") else separator or _guess_separator(lines)
    text = "".join(lines)
    if '"' in text:  # What is quoted becomes as many letters.
        quoted = rf'(?<![^{re.escape(separator)}\n\ufeff]) *"[^"]*(?:""[^"]*)*"'
        text = re.sub(quoted, lambda match: "q" * len(match[0]), text)
    records: list[int] = []
    blanks: list[int] = []
    first = start = end = 0  # the record's first line, and offsets in the text
    for place, line in enumerate(lines):
        end += len(line)
        record = text[start:end]
        if "\n" in record[:-1]:
            warnings.warn(
                f"paramux: rows[{place}] holds a newline outside quotes, so it gets several "
                "scores. Put quotes round the field, or pass all the text as one string.",
                stacklevel=3,
            )
            return [], []
        if not record.endswith("\n"):
            continue
        is_blank = not record.strip(" \t\r\n".replace(separator, ""))
        (blanks if is_blank else records).append(first)
        if first < place and all(
            it.count(separator) >= record.count(separator) > 0 for it in (lines[first], line)
        ):
            warnings.warn(
                f"paramux: rows[{first}] to rows[{place}] are scored as one record, because a "
                "quote opens in the first and closes in the last, but each looks like a record "
                "of its own. If they are one, pass them as one item.",
                stacklevel=3,
            )
        first, start = place + 1, end
    return records, [place for place in blanks if records and place < records[-1]]
