"""From ids to distinct keys, and from their rows back to the ids.

On a CPU the library does both several times faster than PyTorch's sort and index_add.
"""

from __future__ import annotations

from typing import Any

import torch

from paramux import _client
from paramux._library import check, lib


def unique(ids: torch.Tensor) -> tuple[_client.Keys, torch.Tensor]:
    """The distinct ids, and each id's place among them."""
    if ids.device.type == "cpu":
        keys, places = _client.unique(ids.numpy())
        return keys, torch.from_numpy(places)
    distinct, inverse = torch.unique(ids, return_inverse=True)
    return distinct.to("cpu", torch.int64).numpy(), inverse


def repeat(rows: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """rows[places], for a vector of places."""
    if rows.device.type == "cpu" and rows.dtype == torch.float32 and rows.requires_grad:
        repeated: torch.Tensor = _Repeat.apply(rows, places.contiguous())
        return repeated
    return rows.index_select(0, places)


class _Repeat(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        ctx.shape, ctx.places = rows.shape, places
        return rows.index_select(0, places)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        gradient = gradients[0].contiguous()
        if gradient.requires_grad:  # With create_graph, autograd has to follow the sum.
            return gradient.new_zeros(ctx.shape).index_add(0, ctx.places, gradient), None
        sums = gradient.new_empty(ctx.shape)
        given = len(gradient), ctx.places.data_ptr(), sums.shape[1], gradient.data_ptr()
        check(lib.px_unique_sum(*given, len(sums), sums.data_ptr()))
        return sums, None
