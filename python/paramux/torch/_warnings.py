"""Finds where a program expects of a table's rows what PyTorch does only for parameters."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import torch

from paramux._library import Option

# The table's rules that each optimizer of PyTorch's corresponds to.
RULES = {
    torch.optim.Adagrad: ("adagrad",),
    torch.optim.Adam: ("adam",),
    torch.optim.AdamW: ("adam",),
    torch.optim.SparseAdam: ("adam",),
    torch.optim.SGD: ("sgd", "momentum"),
}

# For each rule, PyTorch's settings: the value that the rule has by default, and the table's options
# that change it.
SETTINGS: dict[str, dict[str, tuple[object, tuple[str, ...]]]] = {
    "adagrad": {
        "eps": (1e-10, ("epsilon",)),
        "initial_accumulator_value": (0, ("initial_accumulator",)),
        "lr_decay": (0, ()),
    },
    "adam": {
        "eps": (1e-8, ("epsilon",)),
        "betas": ((0.9, 0.999), ("beta1", "beta2")),
        "amsgrad": (False, ()),
    },
    "sgd": {"momentum": (0, ("beta1",))},
    "momentum": {"momentum": (0.9, ("beta1",)), "dampening": (0, ()), "nesterov": (False, ())},
}


class SettingsWatch:
    """Finds what an optimizer would do that the rows do not, and tells each setting once.

    A table's option stands for the value that its setting has at the first step. The `options` are
    None for a table that another program made, of whose settings only a change can be told.
    """

    def __init__(self, options: Mapping[str, Option] | None) -> None:
        self._known = options is not None
        self._given = {name: it for name, it in (options or {}).items() if it is not None}
        self._first: dict[str, object] = {}
        self._told: set[str] = set()

    def unfollowed(self, optimizer: torch.optim.Optimizer, group: Mapping[str, Any]) -> list[str]:
        rule = str(self._given.get("optimizer") or "adagrad")
        settings: dict[str, tuple[object, tuple[str, ...]]] = {}
        if self._given.get("l2") != 0:
            settings["weight_decay"] = (0, ("l2",))
        found = {}
        if self._known and any(isinstance(optimizer, it) and rule in RULES[it] for it in RULES):
            settings |= SETTINGS[rule]
        elif self._known and "optimizer" not in self._given:
            kind = type(optimizer).__name__
            found["optimizer"] = f"{kind} (they use Adagrad unless given optimizer=)"
        for name, (default, cures) in settings.items():
            value = group.get(name, default)
            value = tuple(value) if isinstance(value, list) else value
            if value != (first := self._first.setdefault(name, value)):
                found[name] = f"the change of {name} from {first} to {value}"
            elif value != default and self._known and self._given.keys().isdisjoint(cures):
                advice = f" (see the table's {' and '.join(cures)})" if cures else ""
                found[name] = f"{name}={value}{advice}"
        new = [words for name, words in found.items() if name not in self._told]
        self._told.update(found)
        return new


class StateDictWatch:
    """Warns of a state dict that was taken without `save`, or loaded without `load`.

    The two calls may come in either order, so a warning waits until the program has moved on.
    """

    def __init__(self) -> None:
        self.unsaved = False  # The rows have been trained since they were saved or loaded.
        self.loaded = False  # The rows have been loaded since they were trained.
        self.due: dict[str, str] = {}  # The warnings, by the method whose call withdraws them.

    def warn(self, *methods: str) -> None:
        for method in methods:
            if message := self.due.pop(method, None):
                warnings.warn(f"paramux: {message}", stacklevel=2)
