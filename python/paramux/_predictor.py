"""Prediction with a model that paramux-worker trained."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Mapping
from ctypes import byref, c_size_t, c_void_p, memmove
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from paramux._client import Servers, comma_list
from paramux._library import (
    Handle,
    InputError,
    Option,
    Path,
    check,
    encode,
    is_crashing,
    lib,
    patiently,
    words,
)
from paramux._lines import are_lines_of_a_file, are_plain_records, find_records
from paramux._tables import Row, Stream, as_row, is_table

_Self = TypeVar("_Self", bound="Predictor")
_SCORES_AT_ONCE = 1 << 22
_FEW_ROWS, _FEW_BYTES = 1024, 1 << 18


def _close(model: Handle) -> None:
    if not model.inherited and not is_crashing():  # an interrupted call may still be at work
        with model.lock:
            lib.px_predictor_close(byref(model.pointer))


def _is_small(data: bytes | Stream | Row) -> bool:
    if isinstance(data, bytes):
        return len(data) <= _FEW_BYTES
    return isinstance(data, Row) or data.n_rows <= _FEW_ROWS


class Predictor:
    """The model in a training run's folder, held by `servers` or by one in this process.

    The options are `separator`, `quote`, `escape`, `header`, `decimal`, `threads`, `timeout`,
    `key_file` and `encrypt`, as for `paramux-worker predict`. `classes` is empty unless a task is
    multiclass. For a model of several labels, `labels` names the one of each column of predictions.
    """

    def __init__(self, run: Path, servers: Servers = None, **options: Option) -> None:
        model = self._model = Handle("predictor")
        weakref.finalize(self, _close, model)
        endpoints = comma_list(servers)
        self._has_servers = bool(endpoints)
        arguments = encode(run), words({"servers": endpoints, **options})

        def open_model() -> None:
            with self._model.lock:
                check(lib.px_predictor_open(*arguments, byref(model.pointer)))

        patiently(open_model)
        self._separator = str(options.get("separator") or "")
        outputs = range(lib.px_predictor_outputs(model.pointer))
        names = [lib.px_predictor_class(model.pointer, output) for output in outputs]
        self.classes: list[str] = [n.decode(errors="replace") for n in names if n is not None]
        names = [lib.px_predictor_label(model.pointer, output) for output in outputs]
        self.labels: list[str] = [n.decode(errors="replace") for n in names if n is not None]

    def predict(self, rows: Any) -> NDArray[np.float64]:
        """Takes a table: a pandas or Polars frame, an Arrow table, a dict of columns, a dict that
        is one row, or a list of those. Or takes what a data file would hold, whole or as lines,
        with its header if it has one.

        Returns a probability or a value for each row; for a multiclass task, one for each class;
        and for several labels, those of each in turn.
        It warns of an item that holds two records, or a blank one that shifts the results.
        """
        return self._read(rows, None)

    def embed(self, rows: Any, side: str) -> NDArray[np.float32]:
        """A two-tower model's vector for each row, whose `side` is "query" or "item"."""
        return self._read(rows, encode(side)).astype(np.float32)

    def recommend(
        self, queries: Any, items: Any, top: int = 10
    ) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        """For each query: the positions of its `top` best rows in `items`, and their scores.

        Every row counts as an item, so drop those that repeat first.
        """
        if top < 1:
            raise InputError("top must be at least 1")
        wanted, offered = self.embed(queries, "query"), self.embed(items, "item")
        if not len(offered):
            raise InputError("there are no items")
        shape = len(wanted), min(top, len(offered))
        places, scores = np.empty(shape, np.intp), np.empty(shape, np.float32)
        step = _SCORES_AT_ONCE // len(offered) + 1
        for rows in (slice(at, at + step) for at in range(0, len(wanted), step)):
            losses = -wanted[rows] @ offered.T
            best = np.sort(np.argpartition(losses, shape[1] - 1)[:, : shape[1]])
            order = np.argsort(np.take_along_axis(losses, best, 1), kind="stable")
            places[rows] = np.take_along_axis(best, order, 1)
            scores[rows] = -np.take_along_axis(losses, places[rows], 1)
        return places, scores

    def _read(self, rows: Any, side: bytes | None) -> NDArray[np.float64]:
        if isinstance(rows, str | bytes):
            return self._score(rows, side)
        if row := as_row(rows):
            return self._score(row, side)
        if is_table(rows):
            return self._score(Stream(rows), side)
        items = list(rows)
        kinds = set(map(type, items))
        if not all(issubclass(kind, str) for kind in kinds):
            if all(issubclass(kind, Mapping) for kind in kinds):
                return self._score(Stream(items), side)
            raise InputError(f"a {type(rows).__name__} of these items is neither a table nor lines")
        lines = [item if item.endswith("\n") else f"{item}\n" for item in items]
        text = "".join(lines)
        scores = self._score(text, side)
        if are_lines_of_a_file(items) or are_plain_records(lines, text):
            return scores
        records, blanks = find_records(lines, self._separator)
        if blanks:
            # In a table of one column a blank line is a record. Above the header it shifts nothing.
            dropped = set(blanks)
            kept = "".join(it for i, it in enumerate(lines) if i not in dropped)
            count = len(self._score(kept, side))
            header = records[-count - 1] if count < len(records) else -1
            if len(scores) == count and (below := [it for it in blanks if it > header]):
                warnings.warn(
                    f"paramux: rows[{below[0]}] is blank, so it gets no score. Leave it out, or "
                    "give its separators for a row of missing values.",
                    stacklevel=3,
                )
        return scores

    def _score(self, text: str | bytes | Stream | Row, side: bytes | None) -> NDArray[np.float64]:
        data = text.encode() if isinstance(text, str) else text
        # Starting a thread costs more than scoring a row, so a call that soon ends gets none.
        if self._has_servers or not _is_small(data):
            return patiently(partial(self._run, data, side))
        return self._run(data, side)

    def _run(self, data: bytes | Stream | Row, side: bytes | None) -> NDArray[np.float64]:
        values, count = c_void_p(), c_size_t(1)
        with self._model.own_lock():
            model = self._model.open_pointer()
            check(lib.px_predictor_give_vectors(model, side))
            if isinstance(data, Row):
                check(lib.px_predictor_run_row(model, *data, byref(values)))
            elif isinstance(data, Stream):
                check(lib.px_predictor_run_arrow(model, data.pointer, byref(values), byref(count)))
            else:
                check(lib.px_predictor_run(model, data, len(data), byref(values), byref(count)))
            width = lib.px_predictor_outputs(model)
            is_matrix = width > 1 or side or self.labels
            scores = np.empty((count.value, width) if is_matrix else count.value)
            memmove(scores.ctypes.data, values, scores.nbytes)
            return scores

    def close(self) -> None:
        _close(self._model)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not KeyboardInterrupt:
            self.close()
