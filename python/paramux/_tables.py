"""Frames, Arrow tables and dicts as streams of Arrow's C data interface."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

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
        names = dict.fromkeys(name for row in rows for name in row)
        spellings = {str(name).lower() for name in names}
        if len(spellings) < len(names) and all(len(row) <= len(spellings) for row in rows):
            raise InputError("the rows spell a key in different letter cases")
        rows = _table_of((name, [row.get(name) for row in rows]) for name in names)
    return rows


class Stream:
    """`pointer` is an ArrowArrayStream for as long as this object lives."""

    def __init__(self, rows: Any) -> None:
        self._capsule = as_arrow(rows).__arrow_c_stream__()
        self.pointer = _pointer_of(self._capsule, b"arrow_array_stream")
