"""Prediction with a model that paramux-worker trained."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from ctypes import POINTER, byref, c_double, c_size_t

import numpy as np
from numpy.typing import NDArray

from paramux._client import Servers, comma_list
from paramux._library import Handle, Option, Path, check, encode, is_crashing, lib, patiently, words


def _close(model: Handle) -> None:
    if not model.inherited and not is_crashing():  # an interrupted call may still be at work
        with model.lock:
            lib.px_predictor_close(byref(model.pointer))


class Predictor:
    """The model in a training run's folder, held by `servers` or by one in this process.

    The options are `separator`, `header`, `decimal`, `threads`, `timeout`, `key_file` and
    `encrypt`, as for `paramux-worker predict`. `classes` is empty unless the task is multiclass.
    """

    def __init__(self, run: Path, servers: Servers = None, **options: Option) -> None:
        model = self._model = Handle("predictor")
        weakref.finalize(self, _close, model)
        arguments = encode(run), words({"servers": comma_list(servers), **options})

        def open_model() -> None:
            with self._model.lock:
                check(lib.px_predictor_open(*arguments, byref(model.pointer)))

        patiently(open_model)
        outputs = range(lib.px_predictor_outputs(model.pointer))
        names = [lib.px_predictor_class(model.pointer, output) for output in outputs]
        self.classes: list[str] = [n.decode(errors="replace") for n in names if n is not None]

    def predict(self, rows: str | bytes | Iterable[str]) -> NDArray[np.float64]:
        """Takes what a data file would hold, whole or as lines, with its header if it has one.

        Returns a probability or a value for each row; for a multiclass task, one for each class.
        """
        if not isinstance(rows, str | bytes):
            rows = "".join(line if line.endswith("\n") else f"{line}\n" for line in rows)
        data = rows.encode() if isinstance(rows, str) else rows

        def score() -> NDArray[np.float64]:
            values, count = POINTER(c_double)(), c_size_t()
            with self._model.use() as model:
                check(lib.px_predictor_run(model, data, len(data), byref(values), byref(count)))
                shape = (count.value, len(self.classes)) if self.classes else (count.value,)
                return np.ctypeslib.as_array(values, shape).copy() if count else np.empty(shape)

        return patiently(score)

    def close(self) -> None:
        _close(self._model)

    def __enter__(self) -> Predictor:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not KeyboardInterrupt:
            self.close()
