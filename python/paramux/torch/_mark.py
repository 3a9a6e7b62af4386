"""The gradient of the one-number parameter, the anchor, that stands in for a table's rows.

A backward pass gives the anchor a gradient of MARK, and the rows' gradient is whatever was kept for
them times `anchor.grad / MARK`. So any code that zeroes, scales or averages gradients does so for
the rows too, even in C++. Other operations, such as norms and clamps, need the rows' gradient
itself. `Mark` hands it to those that it knows, and warns of the rest.
"""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils import _foreach_utils

from paramux._client import Keys, unique

MARK = 2.0**-14  # too small to count in a norm, and still a normal float16

Part = tuple[Keys, torch.Tensor]

# PyTorch's operations, by their names without "_foreach_", "linalg_" and outer underscores.
SCALINGS = {
    *("mul", "rmul", "imul", "div", "idiv", "truediv", "itruediv", "true_divide", "neg", "zero"),
    *("amp_foreach_non_finite_check_and_unscale", "all_reduce"),
}
COPIES = {
    *("data", "detach", "clone", "contiguous", "to", "cpu", "cuda", "float", "double", "type_as"),
    *("view", "view_as", "reshape", "flatten"),
}
HARMLESS = {
    *("get", "set", "hash", "len", "repr", "format", "dim", "size", "stride", "numel", "nelement"),
    *("element_size", "data_ptr", "is_contiguous", "is_floating_point", "is_complex", "type"),
    *("requires_grad", "isfinite", "isnan", "isinf", "zeros_like", "copy"),
    "has_compatible_shallow_copy_type",
}
ELEMENTWISE = {"clamp", "clamp_min", "clamp_max", "clip", "sign", "abs", "square", "pow"}
REDUCTIONS = {"norm", "vector_norm", "sum", "max", "min"}


@dataclasses.dataclass
class RowGradient:
    """The gradient of some rows, as a sum of parts. The keys within one part are distinct."""

    parts: list[Part]
    partial: bool  # Other ranks hold the rest of it.
    rescaled: bool = False  # The program, and not only DDP, has scaled its mark.

    def scaled(self, factor: float) -> list[Part]:
        return self.parts if factor == 1 else [(keys, it * factor) for keys, it in self.parts]

    def summed(self, factor: float) -> Part:
        """A new matrix with one row for each distinct key."""
        if len(self.parts) > 1:
            keys, places = unique(np.concatenate([keys for keys, _ in self.parts]))
            rows = torch.cat([it for _, it in self.parts])
            sums = rows.new_zeros(len(keys), rows.shape[1])
            self.parts = [(keys, sums.index_add(0, torch.from_numpy(places).to(rows.device), rows))]
        keys, rows = self.parts[0]
        return keys, rows * factor


def factor_of(mark: torch.Tensor) -> float:
    with torch._C.DisableTorchFunctionSubclass():
        return float(mark.item()) / MARK


class Mark(torch.Tensor):
    """An anchor's gradient that knows the rows' gradient for which it stands."""

    rows: RowGradient

    @staticmethod
    def of(number: torch.Tensor, rows: RowGradient) -> Mark:
        """The result shares the memory of `number`."""
        mark: Mark = torch.Tensor._make_subclass(Mark, number)
        mark.rows = rows
        return mark

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            return _dispatch(func, args, kwargs or {})


# An unlisted type would make clipping take its slow path for all of a model's gradients.
getattr(_foreach_utils, "_foreach_supported_types", []).append(Mark)


def _dispatch(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = func.__name__
    if getattr(func, "__self__", None) is torch.Tensor.data:
        name = {"__get__": "data", "__set__": "copy_"}[name]
    operation = name.removeprefix("_foreach_").removeprefix("linalg_").strip("_")
    in_place = name.endswith("_") and (not name.endswith("__") or name.startswith("__i"))
    if name == "copy_" and all(isinstance(it, Mark) for it in args[:2]):
        args[0].rows.parts = args[1].rows.parts
    if operation in HARMLESS:
        return func(*args, **kwargs)
    if operation == "mul" and not in_place and len(args) == 2 and isinstance(args[1], Mark):
        args = args[::-1]
    is_list = bool(args) and isinstance(args[0], list | tuple)
    operands = list(args[0] if is_list else args[:1])
    marks = {at: it for at, it in enumerate(operands) if isinstance(it, Mark)}
    is_unary = bool(marks) and not any(isinstance(it, Mark) for it in (*args[1:], *kwargs.values()))

    def call() -> Any:
        return func(operands if is_list else operands[0], *args[1:], **kwargs)

    # A float16 mark has too few digits below MARK to hold a factor.
    is_coarse = all(it.dtype == torch.float16 and not it.rows.partial for it in marks.values())
    if is_unary and is_coarse and operation in ("mul", "div"):
        return _on_rows(call, operands, marks, operation, in_place)
    if is_unary and (operation in SCALINGS or operation in COPIES):
        return _on_marks(call, marks, operation, in_place)
    if is_unary and (operation in ELEMENTWISE or operation in REDUCTIONS):
        if any(it.rows.partial for it in marks.values()):
            if not in_place:  # A norm that differed between ranks would part their dense weights.
                _warn(f"with several ranks, {name} of a gradient leaves out a table's rows")
                return call()
            _warn(f"with several ranks, {name} acts on the rows' gradients before their averaging")
        return _on_rows(call, operands, marks, operation, in_place)
    _warn(f"{name} does not see or change the gradient of a table's rows")
    if in_place:  # A changed mark would scale the rows' gradient by an arbitrary factor.
        for at, mark in marks.items():
            operands[at] = mark.clone()
        if marks:
            call()
            return None if is_list else args[0]
    return func(*args, **kwargs)


def _warn(message: str) -> None:
    warnings.warn(f"paramux: {message}.", stacklevel=4)


def _on_marks(
    call: Callable[[], Any], marks: dict[int, Mark], operation: str, in_place: bool
) -> Any:
    """Runs a linear operation, for which the marks can stand in."""
    result = call()
    results = list(result) if isinstance(result, list | tuple) else [result]
    for at, mark in marks.items():
        rows = mark.rows
        if not in_place and isinstance(results[at], torch.Tensor) and results[at].numel() == 1:
            if results[at].data_ptr() != mark.data_ptr():
                rows = dataclasses.replace(rows)
            results[at] = Mark.of(results[at], rows)
        rows.rescaled |= operation in SCALINGS
        if operation == "zero":
            rows.parts = []
    return results if isinstance(result, list | tuple) else results[0]


def _on_rows(
    call: Callable[[], Any],
    operands: list[Any],
    marks: dict[int, Mark],
    operation: str,
    in_place: bool,
) -> Any:
    """Runs an operation with the rows' gradient in the place of each mark among `operands`."""
    keys, marks = {}, {at: it for at, it in marks.items() if it.rows.parts}
    for at, mark in marks.items():
        keys[at], matrix = mark.rows.summed(factor_of(mark))
        is_empty = operation in REDUCTIONS and not len(matrix)  # A maximum needs an element.
        operands[at] = mark.new_zeros(1) if is_empty else matrix
    result = call()
    if operation in REDUCTIONS:
        return result
    is_list = result is None or isinstance(result, list | tuple)
    results = operands if in_place else list(result) if is_list else [result]
    for at, mark in marks.items():
        if not in_place:
            mark = Mark.of(mark.clone(), dataclasses.replace(mark.rows))
        mark.rows.parts = [(keys[at], results[at])]
        mark.mul_(0).add_(MARK)  # A NaN stays, for a GradScaler to find.
        results[at] = mark
    return results if is_list else results[0]
