"""scikit-learn estimators on paramux.train."""

from __future__ import annotations

import pathlib
import re
import tempfile
from typing import Any

import numpy as np
import pyarrow
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from paramux._library import InputError
from paramux._predictor import Predictor
from paramux._tables import as_arrow, is_table
from paramux._training import train

_LABEL, _WEIGHT = "paramux_label", "paramux_weight"
_OWN_OPTIONS = {
    "data",
    "label",
    "labels",
    "item",
    "task",
    "classes",
    "positive",
    "weight",
    "eval",
    "out",
}


def _table_of(rows: Any) -> Any:
    """An array's columns are named x0, x1 and so on."""
    if not is_table(rows) or hasattr(rows, "toarray"):
        array = rows.toarray() if hasattr(rows, "toarray") else np.asarray(rows)
        if array.ndim != 2:
            raise InputError(f"X must be a table or a 2D array, and has {array.ndim} axes")
        rows = {f"x{i}": column for i, column in enumerate(array.T)}
    table = pyarrow.table(as_arrow(rows))
    # A file's column with no name is taken for an index, but all of X are features.
    names = [
        f"x{i}" if re.fullmatch(r"\s*|Unnamed: .*", it) else it
        for i, it in enumerate(table.column_names)
    ]
    if len(set(names)) < len(names):
        raise InputError("two columns of X have the same name")
    return table.rename_columns(names)


class _Estimator(BaseEstimator):
    """The parameters are the options of paramux.train. A fitted one can be pickled."""

    def __init__(self, **options: Any) -> None:
        self._options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(self._options)

    def set_params(self, **options: Any) -> Any:
        self._options = self._options | options
        return self

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self._options.items())
        return f"{type(self).__name__}({given})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_predictor"}

    def _fit(self, rows: Any, labels: NDArray[Any], weights: Any, **task: Any) -> None:
        if taken := _OWN_OPTIONS & self._options.keys():
            raise InputError(f"an estimator sets {min(taken)} itself; paramux.train takes it")
        table = _table_of(rows)
        check_consistent_length(range(len(table)), labels, weights)
        names = table.column_names
        table = table.append_column(_LABEL, pyarrow.array(labels))
        if weights is not None:
            table = table.append_column(_WEIGHT, pyarrow.array(np.asarray(weights, float)))
            task["weight"] = _WEIGHT
        with tempfile.TemporaryDirectory(prefix="paramux-") as folder:
            options = {"verbose": False, **self._options, **task, "label": _LABEL, "out": folder}
            with train(table, **options) as model:
                self.summary_ = model.summary
            newest = max(pathlib.Path(folder).glob("checkpoints/step-*"))
            self._files = {path.name: path.read_bytes() for path in newest.iterdir()}
        self.n_features_in_, self._names = len(names), names
        self.__dict__.pop("_predictor", None)

    def _scores(self, rows: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        table = _table_of(rows)
        if not is_table(rows):
            if table.num_columns != self.n_features_in_:
                raise InputError(f"X has {table.num_columns} columns, not {self.n_features_in_}")
            table = table.rename_columns(self._names)
        if not hasattr(self, "_predictor"):
            with tempfile.TemporaryDirectory(prefix="paramux-") as folder:
                for name, contents in self._files.items():
                    pathlib.Path(folder, name).write_bytes(contents)
                self._predictor = Predictor(folder, threads=self._options.get("threads"))
        return self._predictor.predict(table)


class Classifier(ClassifierMixin, _Estimator):
    """For two or more classes."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Classifier:
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError("y has only one class")
        binary = {"task": "binary", "positive": 1}
        several = {"task": "multiclass", "classes": range(len(classes))}
        self._fit(X, labels, sample_weight, **binary if len(classes) == 2 else several)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        scores = self._scores(X)
        if scores.ndim == 1:
            return np.column_stack([1 - scores, scores])
        return scores[:, np.argsort([int(name) for name in self._predictor.classes])]

    def predict(self, X: Any) -> Any:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


class Regressor(RegressorMixin, _Estimator):
    """For one number, by its squared error."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Regressor:
        self._fit(X, column_or_1d(y, warn=True).astype(float), sample_weight, task="regression")
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._scores(X)
