"""Carries the rows' gradients from backward to the optimizer's step.

A table's rows are no parameter, so one number, the anchor, stands in for them. The first backward
pass of a step gives it a gradient of MARK. Whatever then happens to that has to happen to the rows'
gradients too: `zero_grad` discards them, and a GradScaler or clipping scales them.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from paramux._client import Keys, Rows

MARK = 2.0**-14  # too small to count in a norm, and still a normal float16


class Gradients:
    def __init__(self) -> None:
        self._arriving: list[tuple[Keys, torch.Tensor]] = []  # in the backward pass under way
        self._kept: list[tuple[Keys, torch.Tensor]] = []
        self._watched: torch.Tensor | None = None
        self.marked = False  # not so if the anchor's gradient came from other ranks alone

    def track(self, anchor: torch.Tensor, keys: Keys, rows: Rows, to: torch.device) -> torch.Tensor:
        """The rows as a tensor whose gradient is kept."""
        if self._watched is not anchor:
            self._watched = anchor
            anchor.register_hook(self._on_anchor_gradient)
        anchor.data.zero_()  # so that no penalty on the parameters adds to its gradient
        tracked = _Tracked.apply(anchor, rows, to, keys, self._arriving)
        assert isinstance(tracked, torch.Tensor)
        return tracked

    def _on_anchor_gradient(self, gradient: torch.Tensor | None) -> torch.Tensor | None:
        """Once in a backward pass, after all the rows' gradients."""
        assert self._watched is not None
        if gradient is None:
            return None
        if self._watched.grad is None or not self._watched.grad.item():
            self.discard()
        self._kept += self._arriving
        self._arriving.clear()
        was_marked, self.marked = self.marked, True
        return gradient if was_marked else gradient + MARK

    def discard(self) -> None:
        self._kept, self.marked = [], False

    def take(self, factor: float, dim: int) -> tuple[Keys, Rows]:
        """All that was kept. A key may repeat; the servers add its gradients up."""
        kept = [(keys, gradient.cpu().numpy()) for keys, gradient in self._kept]
        self.discard()
        if len(kept) == 1:
            keys, gradients = kept[0]
        else:
            keys = np.concatenate([np.empty(0, np.int64), *(keys for keys, _ in kept)])
            gradients = np.concatenate([np.empty((0, dim), np.float32), *(g for _, g in kept)])
        if factor == 1:
            return keys, gradients
        with np.errstate(all="ignore"):  # the library refuses what is not finite
            return keys, gradients * np.float32(factor)


class _Tracked(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        anchor: torch.Tensor,
        rows: Rows,
        device: torch.device,
        keys: Keys,
        arriving: list[tuple[Keys, torch.Tensor]],
    ) -> torch.Tensor:
        ctx.anchor, ctx.keys, ctx.arriving = anchor, keys, arriving
        return torch.from_numpy(rows).to(device)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (gradient,) = gradients
        ctx.arriving.append((ctx.keys, gradient.detach()))
        overflow = gradient.sum() * 0  # NaN shows a GradScaler that it has to skip this step
        return overflow.to(ctx.anchor).reshape(1), None, None, None, None
