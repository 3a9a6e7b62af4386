"""The modules: unique ids, pulls and prefetching, and one push for each step of the optimizer."""

from __future__ import annotations

import functools
import itertools
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.fx.experimental import proxy_tensor
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.hooks import RemovableHandle

from paramux._client import Client, Rows, Servers, Table, comma_list
from paramux._library import Error, InputError, Option, Path
from paramux._session import Ticket
from paramux.torch._gradients import Gradients, Update
from paramux.torch._group import gather, is_distributed, shared_client
from paramux.torch._unique import repeat, unique
from paramux.torch._warnings import SettingsWatch, StateDictWatch

MAX_PREFETCHED = 256
PREFETCH_STEPS = 2  # a batch that is still unused after so many is forgotten
ORPHAN_STEPS = 100  # other optimizers' steps before a module counts as having none

# In the order of their making, which is the order in which every rank pushes.
_modules: weakref.WeakValueDictionary[int, _TableModule] = weakref.WeakValueDictionary()
_numbers = itertools.count()
_last_hooks: weakref.WeakKeyDictionary[Optimizer, RemovableHandle] = weakref.WeakKeyDictionary()
_proxy_mode = getattr(
    proxy_tensor, "get_proxy_mode", lambda: None
)  # It is on in make_fx and export.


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
        self._gradients = Gradients(self.anchor, partial=client.clients > 1 or is_distributed())
        self._update: Update | None = (
            None  # taken from the anchor within a step, and not yet pushed
        )
        self._settings = SettingsWatch(options if dim else None)
        self._state_dicts = StateDictWatch()
        weakref.finalize(self, self._state_dicts.warn, "save")
        self._frozen_by_eval = False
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
        self._state_dicts.unsaved = False
        self._state_dicts.due.pop("save", None)

    def load(self, folder: Path) -> None:
        """Replaces the rows with saved ones. Every rank calls it, and rank 0 reads the folder."""
        self._load(folder)
        self._state_dicts.unsaved, self._state_dicts.loaded = False, True
        self._state_dicts.due.pop("load", None)

    def _load(self, folder: Path) -> None:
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

    def _save_to_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._save_to_state_dict(*args, **kwargs)
        if self._state_dicts.unsaved and self._table.name is None and self._table.client.rank == 0:
            advice = "Call its save(folder) as well."
            self._state_dicts.due["save"] = f"state_dict() lacks the rows of {self}. {advice}"

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        state, prefix = args[:2]
        self.anchor.data.zero_()
        self._gradients.allow_writes()
        watch = self._state_dicts
        if watch.loaded or f"{prefix}anchor" not in state:
            return
        # The rows of a table with a name may have outlived the program that took the state dict.
        if self._table.name is None or watch.unsaved or not self._table.count():
            advice = "Call its load(folder) as well."
            watch.due["load"] = f"load_state_dict() did not restore the rows of {self}. {advice}"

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
        if torch.jit.is_tracing() or _proxy_mode():  # type: ignore[attr-defined, unused-ignore]
            raise InputError(
                f"{self} cannot be traced or exported, because its rows are on servers\n"
                "  Export a model that has an nn.Embedding in its place, filled from table.scan()."
            )
        self._state_dicts.warn("load")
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
        wants_gradient = self.anchor.requires_grad and torch.is_grad_enabled()
        self._frozen_by_eval = wants_gradient and not self.training
        if self.training and wants_gradient:
            self._push_is_due = True
            weights = self._gradients.track(self.anchor, keys, rows, padding, ids.device)
        else:
            weights = torch.from_numpy(rows).to(ids.device)
        return weights.to(self.anchor.dtype), lookup.places.to(ids.device), padding

    def _take(self, optimizer: Optimizer, group: dict[str, Any]) -> None:
        """Takes the gradient from the anchor, so that the optimizer itself never sees it."""
        # A fused optimizer does a GradScaler's work itself.
        scale, overflow = (getattr(optimizer, name, None) for name in ("grad_scale", "found_inf"))
        factor = (-1 if group.get("maximize") else 1) / (1 if scale is None else float(scale))
        update = self._gradients.take(factor, self.embedding_dim)
        self._update = None if overflow is not None and overflow.item() else update
        self._push_is_due, self._frozen_by_eval, self._steps_left_out = False, False, -1

    def _push(self, optimizer: Optimizer, group: dict[str, Any]) -> None:
        if self._frozen_by_eval:
            self._frozen_by_eval = False
            advice = "Call its train(), or requires_grad_(False) if it is to stay as it is."
            warnings.warn(f"paramux: {self} is not trained in eval(). {advice}", stacklevel=2)
        if self._update is None:
            return
        (keys, gradients, weight), self._update = self._update, None
        if found := ", ".join(self._settings.unfollowed(optimizer, group)):
            warnings.warn(f"paramux: the rows of {self} do not follow {found}.", stacklevel=2)
        self._state_dicts.warn("save")
        self._state_dicts.unsaved, self._state_dicts.loaded = True, False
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


def _modules_of(optimizer: Optimizer) -> list[tuple[_TableModule, dict[str, Any]]]:
    """The optimizer's modules that this step concerns, each with its parameter group."""
    due = [
        it
        for it in _modules.values()
        if it.anchor.grad is not None or it._update or it._frozen_by_eval
    ]
    groups = {id(it): group for group in optimizer.param_groups if due for it in group["params"]}
    return [(it, groups[id(it.anchor)]) for it in due if id(it.anchor) in groups]


@torch.compiler.disable
def _take_all(optimizer: Optimizer, *_: object, push: bool = False) -> None:
    for module, group in _modules_of(optimizer):
        if module.anchor.grad is not None:
            module._take(optimizer, group)
        if push:
            module._push(optimizer, group)


def _then_take(optimizer: Optimizer, closure: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(closure)
    def wrapped(*args: object, **kwargs: object) -> object:
        loss = closure(*args, **kwargs)
        _take_all(optimizer)
        return loss

    return wrapped


@torch.compiler.disable
def _before_step(
    optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """Pushes as early as it can, so that the servers work while the optimizer does."""
    if not _modules:
        return None
    if callable(kwargs.get("closure")):
        return args, {**kwargs, "closure": _then_take(optimizer, kwargs["closure"])}
    if args[1:] and callable(args[1]):
        return (args[0], _then_take(optimizer, args[1]), *args[2:]), kwargs
    if not optimizer._optimizer_step_pre_hooks:
        _take_all(optimizer, push=True)
    elif optimizer not in _last_hooks:  # The optimizer's own hooks come next, and may clip.
        _last_hooks[optimizer] = optimizer.register_step_pre_hook(_take_all)
    return None


@torch.compiler.disable
def _after_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Pushes what a closure's last call gave, or what the optimizer's own hooks have left."""
    if hook := _last_hooks.pop(optimizer, None):
        hook.remove()
    _take_all(optimizer, push=True)
    for module in _modules.values():
        module._gradients.watch_writes()
        if module.anchor.grad is not None:
            module._note_left_out()


register_optimizer_step_pre_hook(_before_step)
register_optimizer_step_post_hook(_after_step)
