"""Carries the rows' gradients from backward to the optimizer's step.

A table's rows are no parameter, so one number, the anchor, stands in for them in autograd. The
rows' gradients are kept here when, and for as long as, PyTorch keeps the anchor's. See _mark.py.
"""

from __future__ import annotations

import warnings
import weakref
from typing import Any, NamedTuple

import numpy as np
import torch

from paramux._client import Keys, Rows
from paramux._library import InputError
from paramux.torch._mark import MARK, Mark, Part, RowGradient, factor_of

_partial: weakref.WeakSet[Gradients] = weakref.WeakSet()  # those that other ranks add to


class Update(NamedTuple):
    """What one step pushes. A key may repeat; the servers add its gradients up."""

    keys: Keys
    gradients: Rows
    weight: float


class Anchor(torch.nn.Parameter):
    """A parameter whose version also counts the writes through `.data`.

    Its value cannot show them all, because scaling or clamping leaves a zero as it is.
    """

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, new: torch.Tensor) -> None:
        is_move = (new.dtype, new.device) != (self.dtype, self.device)  # as by Module.to
        if not is_move and new.data_ptr() != self.data_ptr():
            torch.autograd.graph.increment_version(self)
        torch.Tensor.data.__set__(self, new)  # type: ignore[attr-defined, unused-ignore]


class Gradients:
    def __init__(self, anchor: torch.Tensor, partial: bool) -> None:
        self._partial = partial
        self._arriving: dict[int, list[Part]] = {}  # by backward pass, since one may fail or nest
        self._arrived: Mark | None = None
        self._kept: RowGradient | None = None  # None too if only other ranks gave a gradient
        self._watch(anchor)
        if partial:
            _partial.add(self)

    def _watch(self, anchor: torch.Tensor) -> None:
        if not anchor.is_leaf:
            raise InputError("a module's rows cannot be trained through a computed parameter")
        if type(anchor) is torch.nn.Parameter:  # load_state_dict(assign=True) makes a new one
            anchor.__class__ = Anchor
        self._anchor = anchor
        # Any other version shows a write. DDP makes one of its own before the first step.
        self._version: int | None = None
        if not self._partial:
            self.watch_writes()
        anchor.register_hook(self._mark)
        anchor.register_post_accumulate_grad_hook(self._attach)

    def allow_writes(self) -> None:
        """Until `watch_writes`, only a value other than zero counts as a change of the anchor."""
        self._version = None

    def watch_writes(self) -> None:
        if self._version is None and not self._anchor.is_inference():
            self._version = self._anchor._version

    def _was_written(self) -> bool:
        return self._version is not None and self._version != self._anchor._version

    def _warn_of_write(self) -> None:
        self._anchor.data.zero_()
        self.allow_writes()
        warnings.warn(
            "paramux: changing a module's parameter does not change its rows. Start them with "
            "init= or table.set(), and train them with a torch.optim optimizer.",
            stacklevel=3,
        )

    def track(
        self, anchor: torch.Tensor, keys: Keys, rows: Rows, padding: int | None, to: torch.device
    ) -> torch.Tensor:
        """The rows as a tensor whose gradient is kept, but for the row at the place `padding`."""
        if self._anchor is not anchor:
            self._watch(anchor)
        if anchor.item() or self._was_written():
            self._warn_of_write()
        tracked = _Tracked.apply(anchor, rows, to, keys, padding, self._arriving)
        assert isinstance(tracked, torch.Tensor)
        # This node adds to anchor.grad. It runs in backward(), and not in autograd.grad().
        node: Any = tracked.grad_fn
        accumulator = node.next_functions[0][0]
        if "paramux" not in accumulator.metadata:
            accumulator.metadata["paramux"] = accumulator.register_prehook(self._accumulate)
        return tracked

    def _mark(self, gradient: torch.Tensor | None) -> torch.Tensor | None:
        """Runs once in a backward pass, after all the rows' gradients and before others' hooks."""
        self._arrived = None
        if self._anchor.grad is None:
            self._kept = None
        if gradient is None:
            return None
        nothing = gradient.detach() * 0  # or NaN, after an overflow
        if parts := self._arriving.pop(torch._C._current_graph_task_id(), None):
            self._arrived = Mark.of(nothing + MARK, RowGradient(parts, self._partial))
            return self._arrived
        return nothing

    def _accumulate(self, gradients: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor] | None:
        """Keeps what has arrived, and returns what PyTorch is to add to the anchor's gradient."""
        arrived, self._arrived = self._arrived, None
        if arrived is None:
            return None
        if isinstance(gradients[0], Mark):  # Another hook may have scaled or clamped it.
            arrived = gradients[0]
        # DDP is about to give gradients to the modules that this rank has not used in this pass.
        for other in _partial:
            if other._anchor.grad is None:
                other._kept = None
        earlier, factor = self._held()
        parts = arrived.rows.scaled(factor_of(arrived))
        with torch._C.DisableTorchFunctionSubclass():
            addend: torch.Tensor = arrived * 0
            if earlier is None:
                addend += MARK
            elif self._partial and not earlier.rescaled:  # The factor is from DDP's averaging.
                parts = earlier.parts + parts
            else:
                parts = earlier.scaled(factor) + parts
                assert self._anchor.grad is not None
                self._anchor.grad.detach().mul_(0).add_(MARK)
        self._kept = RowGradient(parts, self._partial)
        if isinstance(self._anchor.grad, Mark):
            self._anchor.grad.rows = self._kept
        if self._partial:  # DDP may replace the gradient, in a callback that it has yet to queue.
            _after_backward(lambda: _after_backward(self._attach))
        return (addend,)

    def _attach(self, *_: object) -> None:
        """Makes the anchor's gradient a Mark, where PyTorch has stored a plain tensor."""
        gradient = self._anchor.grad
        if self._kept and gradient is not None and not isinstance(gradient, Mark):
            self._anchor.grad = Mark.of(gradient, self._kept)

    def _held(self) -> tuple[RowGradient | None, float]:
        """What the anchor's gradient now stands for, and the factor to multiply that by."""
        gradient = self._anchor.grad
        if gradient is None or not (factor := factor_of(gradient)):
            return None, 0
        rows = gradient.rows if isinstance(gradient, Mark) else self._kept
        return rows if rows and rows.parts else None, factor

    def discard(self) -> None:
        self._anchor.grad = self._kept = None
        self._arriving.clear()

    def take(self, scale: float, dim: int) -> Update | None:
        """All that was kept, times `scale`. It is None where the gradient was zeroed."""
        rows, factor = self._held()
        self.discard()
        if self._was_written():
            self._warn_of_write()
        self.allow_writes()  # LBFGS writes even to a parameter that has no gradient.
        if not factor:
            return None
        if rows is None and not self._partial:
            message = "paramux: the gradient given to a module's parameter has none for its rows."
            warnings.warn(message, stacklevel=2)
        parts = [(keys, it.detach().cpu().numpy()) for keys, it in rows.parts] if rows else []
        if len(parts) == 1:
            keys, gradients = parts[0]
        else:
            keys = np.concatenate([np.empty(0, np.int64), *(keys for keys, _ in parts)])
            gradients = np.concatenate([np.empty((0, dim), np.float32), *(g for _, g in parts)])
        if factor * scale != 1:
            with np.errstate(all="ignore"):  # the library refuses what is not finite
                gradients = gradients * np.float32(factor * scale)
        # Where DDP averaged the mark over ranks that lacked it, those must not count once more.
        return Update(keys, gradients, weight=float(rows is not None))


_after_backward = torch.autograd.Variable._execution_engine.queue_callback


class _Tracked(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        anchor: torch.Tensor,
        rows: Rows,
        device: torch.device,
        keys: Keys,
        padding: int | None,
        arriving: dict[int, list[Part]],
    ) -> torch.Tensor:
        ctx.anchor, ctx.keys, ctx.padding, ctx.arriving = anchor, keys, padding, arriving
        return torch.from_numpy(rows).to(device)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        keys, (gradient,) = ctx.keys, gradients
        if ctx.padding is not None:
            keys = np.delete(keys, ctx.padding)
            gradient = torch.cat([gradient[: ctx.padding], gradient[ctx.padding + 1 :]])
        ctx.arriving.setdefault(torch._C._current_graph_task_id(), []).append((keys, gradient))
        overflow = gradient.sum() * 0  # NaN shows a GradScaler that it has to skip this step
        return overflow.to(ctx.anchor).reshape(1), None, None, None, None, None
