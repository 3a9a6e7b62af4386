"""Frames, Arrow tables and dicts as the library takes them: a stream of Arrow's, or one row."""

from __future__ import annotations

import ctypes
import math
from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from paramux._library import InputError

_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _is_pandas(rows: object) -> bool:
    return hasattr(rows, "reset_index") and hasattr(rows, "columns")


def is_table(rows: object) -> bool:
    if isinstance(rows, Mapping) or _is_pandas(rows):
        return True
    return hasattr(rows, "__arrow_c_stream__") and not hasattr(rows, "dtype")  # a Series has lines


def _is_single(value: object) -> bool:
    return isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable)


def _table_of(columns: Iterable[tuple[object, Any]]) -> Any:
    """A column that has no one type, such as numbers among words, is taken as text."""
    import pyarrow

    names, arrays = [], []
    for name, values in columns:
        names.append(str(name))
        if str(getattr(getattr(values, "dtype", None), "categories", "")).startswith("Interval"):
            values = values.cat.rename_categories(str)  # from pandas.cut
        try:
            arrays.append(pyarrow.array(values, from_pandas=True))
        except (pyarrow.ArrowException, OverflowError):
            arrays.append(pyarrow.array([None if it is None else str(it) for it in values]))
        if len(arrays[-1]) != len(arrays[0]):
            sizes = f'"{names[0]}" has {len(arrays[0])} values and "{name}" {len(arrays[-1])}'
            raise InputError(f"the columns differ in length: {sizes}")
    return pyarrow.Table.from_arrays(arrays, names=names)


def as_arrow(rows: Any) -> Any:
    """A table, or a list of dicts, as an object that gives an Arrow stream."""
    if _is_pandas(rows):
        levels = [it for it in rows.index.names if it is not None and it not in rows.columns]
        rows = _table_of((rows.reset_index(levels) if levels else rows).items())
    elif isinstance(rows, Mapping):
        one_row = any(map(_is_single, rows.values()))
        rows = _table_of((name, [it] if one_row else it) for name, it in rows.items())
    elif isinstance(rows, Sequence):
        names = dict.fromkeys(chain.from_iterable(rows))
        spellings = {str(name).lower() for name in names}
        if len(spellings) < len(names) and all(len(row) <= len(spellings) for row in rows):
            raise InputError("the rows spell a key in different letter cases")
        rows = _table_of((name, [row.get(name) for row in rows]) for name in names)
    return rows


class Stream:
    """`pointer` is an ArrowArrayStream for as long as this object lives."""

    def __init__(self, rows: Any) -> None:
        table = as_arrow(rows)
        count = getattr(table, "num_rows" if hasattr(table, "num_rows") else "height", None)
        self.n_rows = count if isinstance(count, int) else math.inf  # a reader cannot tell
        self._capsule = table.__arrow_c_stream__()
        self.pointer = _pointer_of(self._capsule, b"arrow_array_stream")


class Row(NamedTuple):
    """The arguments of px_predictor_run_row."""

    n_columns: int
    names: bytes
    texts: bytes
    numbers: bytes


_WHOLE_OR_TEXT = frozenset((int, np.int32, np.int64, np.str_))
_NO_NUMBER = array("d", [math.nan])


def _row_of(names: Iterable[Any], values: list[Any]) -> Row | None:
    """Replaces the values with the texts that the library makes of them in an Arrow table."""
    numbers = _NO_NUMBER * len(values)
    try:
        for place, it in enumerate(values):
            kind = type(it)
            if kind is str:
                continue
            if kind in _WHOLE_OR_TEXT:
                values[place] = str(it)
            elif it is None or kind is float or kind is np.float64:
                values[place], numbers[place] = "", math.nan if it is None else it
            elif kind is bool:
                values[place] = "true" if it else "false"
            else:
                return None
        named, texts = "\0".join(map(str, names)).encode(), "\0".join(values).encode()
    except ValueError:  # a lone surrogate, or a number of thousands of digits
        return None
    if named.count(0) + texts.count(0) != 2 * (len(values) - 1):
        return None  # a zero byte in a text, or no columns
    return Row(len(values), named, texts, numbers.tobytes())


def _only_value(column: Any) -> Any:
    """Of a column with one value. Otherwise an ellipsis, which is no plain value."""
    if type(column) is np.ndarray and column.shape == (1,) and column.dtype.char in "?ilLdUO":
        return column.item()  # not of a float32, which has a text of its own
    return column[0] if type(column) in (list, tuple) and len(column) == 1 else ...


def as_row(rows: object) -> Row | None:
    """One row of plain values, for which making Arrow arrays would cost more than scoring it."""
    if type(rows) is list and len(rows) == 1 and isinstance(rows[0], dict):
        return _row_of(rows[0], list(rows[0].values()))
    if not isinstance(rows, dict):
        return None
    values = list(rows.values())
    are_columns = values and type(values[0]) in (list, tuple, np.ndarray)
    return _row_of(rows, list(map(_only_value, values)) if are_columns else values)
