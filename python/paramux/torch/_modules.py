"""The modules: unique ids, pulls and prefetching, and one push for each step of the optimizer."""

from __future__ import annotations

import itertools
import warnings
import weakref
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from paramux._client import Client, Rows, Servers, Table, comma_list
from paramux._library import Error, InputError, Option, Path
from paramux._session import Ticket
from paramux.torch._gradients import MARK, Gradients
from paramux.torch._group import gather, is_distributed, shared_client
from paramux.torch._unique import repeat, unique

MAX_PREFETCHED = 256
PREFETCH_STEPS = 2  # a batch that is still unused after so many is forgotten
ORPHAN_STEPS = 100  # other optimizers' steps before a module counts as having none

# In the order of their making, which is the order in which every rank pushes.
_modules: weakref.WeakValueDictionary[int, _TableModule] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class _Lookup:
    """One tensor of ids, on the way to its rows."""

    def __init__(self, ids: torch.Tensor) -> None:
        if not isinstance(ids, torch.Tensor) or ids.dtype not in (torch.int64, torch.int32):
            raise InputError(f"ids must be an int64 tensor, not {getattr(ids, 'dtype', type(ids))}")
        self.ids = ids.clone()
        self.keys, self.places = unique(ids)
        self.ticket: Ticket[Rows] | None = None
        self.first = 0  # its first row in the ticket's result
        self.zeros = False
        self.steps = 0

    def is_for(self, ids: torch.Tensor) -> bool:
        same_kind = ids.shape == self.ids.shape and ids.dtype == self.ids.dtype
        return bool(same_kind and torch.equal(self.ids, ids.to(self.ids.device)))


class _TableModule(torch.nn.Module):
    def __init__(
        self,
        dim: int,
        *,
        servers: Servers | Client = None,
        name: str | None = None,
        lr: float | None = None,
        padding_idx: int | None = None,
        **options: Option,
    ) -> None:
        super().__init__()
        client = servers if isinstance(servers, Client) else shared_client(comma_list(servers))
        self._collective = client.clients > 1 and is_distributed()
        if name is None and "seed" not in options and (client.clients == 1 or self._collective):
            seed = int(torch.randint(2**62, (), device="cpu"))
            options["seed"] = gather(seed)[0] if self._collective else seed
        self._table = client.table(dim, name=name, **options)
        self.embedding_dim, self.lr, self.padding_idx = self._table.dim, lr, padding_idx
        self.anchor = torch.nn.Parameter(torch.zeros(1))
        self._gradients = Gradients()
        self._prefetched: list[_Lookup] = []
        self._pushed: Ticket[Rows] | None = None
        self._push_is_due = False
        self._steps_left_out = 0
        _modules[next(_numbers)] = self

    def extra_repr(self) -> str:
        shown = {"name": self._table.name, "lr": self.lr, "padding_idx": self.padding_idx}
        given = (f", {name}={value!r}" for name, value in shown.items() if value is not None)
        return f"{self.embedding_dim}{''.join(given)}"

    @property
    def table(self) -> Table:
        """The table, once the last step has reached it."""
        if self._pushed:
            self._pushed.wait()
        for lookup in self._prefetched:
            lookup.ticket = None  # the caller may be about to change rows
        return self._table

    def save(self, folder: Path) -> None:
        """Saves the rows, which `state_dict` lacks. Only rank 0 writes; others need not call it."""
        if self._table.client.rank == 0:
            self.table.save(folder)

    def load(self, folder: Path) -> None:
        """Replaces the rows with saved ones. Every rank calls it, and rank 0 reads the folder."""
        table, failure = self.table, None
        if not self._collective:
            table.load(folder)
            return
        gather(None)
        try:
            if table.client.rank == 0:
                table.load(folder)
        except Error as error:
            failure = error
        if failure := gather(failure)[0]:
            raise failure

    def prefetch(self, ids: torch.Tensor) -> None:
        """Announces ids of a coming `forward`, whose result it does not change.

        Before the optimizer's step, their rows come back with that step's push.
        """
        lookup = _Lookup(ids)
        if not self.training or not (self._push_is_due or self._prefetched):
            self._pull(lookup)
        self._prefetched = [*self._prefetched[1 - MAX_PREFETCHED :], lookup]

    def _pull(self, lookup: _Lookup) -> None:
        if self._pushed:
            self._pushed.wait()
        lookup.first, lookup.zeros = 0, not self.training
        lookup.ticket = self._table.start_pull(lookup.keys, zeros=lookup.zeros)

    def _fetch(self, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, int | None]:
        """The rows of the distinct ids, each id's place among them, and the padding's place."""
        lookup = next((it for it in self._prefetched if it.is_for(ids)), None)
        if lookup:
            self._prefetched.remove(lookup)
        lookup = lookup or _Lookup(ids)
        if not lookup.ticket or lookup.zeros == self.training:
            self._pull(lookup)
        assert lookup.ticket
        keys = lookup.keys
        rows = lookup.ticket.wait()[lookup.first : lookup.first + len(keys)]
        padding = None
        if self.padding_idx is not None and self.padding_idx in keys:
            padding = int(np.argmax(keys == self.padding_idx))
            rows[padding] = 0
        if self.training and self.anchor.requires_grad and torch.is_grad_enabled():
            self._push_is_due = True
            weights = self._gradients.track(self.anchor, keys, rows, ids.device)
        else:
            weights = torch.from_numpy(rows).to(ids.device)
        return weights.to(self.anchor.dtype), lookup.places.to(ids.device), padding

    def _push(self, optimizer: Optimizer, group: dict[str, Any]) -> None:
        assert self.anchor.grad is not None
        # A fused optimizer does a GradScaler's work itself.
        scale, overflow = (getattr(optimizer, name, None) for name in ("grad_scale", "found_inf"))
        factor = self.anchor.grad.item() / MARK / (1 if scale is None else float(scale))
        # Where DDP averaged the mark over ranks that lacked it, those must not count once more.
        weight = float(self._gradients.marked)
        keys, gradients = self._gradients.take(factor, self.embedding_dim)
        self.anchor.grad, self._push_is_due, self._steps_left_out = None, False, -1
        if not factor or (overflow is not None and overflow.item()):
            return
        if self.padding_idx is not None:
            keys, gradients = keys[keys != self.padding_idx], gradients[keys != self.padding_idx]
        self._prefetched = [it for it in self._prefetched if it.steps < PREFETCH_STEPS]
        wanted = np.concatenate([np.empty(0, np.int64), *(it.keys for it in self._prefetched)])
        lr = group["lr"] if self.lr is None else self.lr
        self._pushed = self._table.start_push_pull(keys, gradients, wanted, lr=lr, weight=weight)
        first = 0
        for lookup in self._prefetched:
            lookup.ticket, lookup.first, lookup.zeros = self._pushed, first, False
            lookup.steps += 1
            first += len(lookup.keys)

    def _note_left_out(self) -> None:
        """Gradients that no optimizer ever takes would pile up."""
        if self._steps_left_out < 0:
            return
        self._steps_left_out += 1
        if self._steps_left_out == ORPHAN_STEPS:
            advice = "Give an optimizer its parameters(), or call requires_grad_(False) on it."
            warnings.warn(f"paramux: {self} is not being trained. {advice}", stacklevel=2)
        if self._steps_left_out >= ORPHAN_STEPS:
            self._gradients.discard()
            self.anchor.grad = None


class Embedding(_TableModule):
    """Like `nn.Embedding`, for any int64 ids, with rows of `dim` floats on servers.

    The optimizer that has this module's `parameters()` sets when the rows are updated and, unless
    `lr` is given, at which rate. The rule is the table's own `optimizer`, by default Adagrad. The
    options are those of `Client.table`. `servers` are endpoints, or a client from `connect`.
    """

    @torch.compiler.disable
    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        rows, places, _ = self._fetch(ids)
        return repeat(rows, places.reshape(-1)).view(*ids.shape, self.embedding_dim)


class EmbeddingBag(_TableModule):
    """Like `nn.EmbeddingBag`, and otherwise as `Embedding`."""

    def __init__(
        self, dim: int, *, mode: str = "mean", include_last_offset: bool = False, **arguments: Any
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise InputError(f"mode: {mode!r} is not one of sum, mean, max")
        super().__init__(dim, **arguments)
        self.mode, self.include_last_offset = mode, include_last_offset

    @torch.compiler.disable
    def forward(
        self,
        ids: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        rows, places, padding = self._fetch(ids)
        return torch.nn.functional.embedding_bag(
            places,
            rows,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )


def _push_all(optimizer: Optimizer) -> None:
    due = [module for module in _modules.values() if module.anchor.grad is not None]
    groups = {id(it): group for group in optimizer.param_groups if due for it in group["params"]}
    for module in due:
        if id(module.anchor) in groups:
            module._push(optimizer, groups[id(module.anchor)])
        else:
            module._note_left_out()


def _has_closure(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return any(callable(it) for it in (*args[1:], *kwargs.values()))


def _before_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """The servers then work while the optimizer does."""
    if not _has_closure(args, kwargs):
        _push_all(optimizer)


def _after_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """A closure makes the gradients only within the step."""
    if _has_closure(args, kwargs):
        _push_all(optimizer)


register_optimizer_step_pre_hook(_before_step)
register_optimizer_step_post_hook(_after_step)
