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


def unfollowed_settings(
    optimizer: torch.optim.Optimizer, group: Mapping[str, Any], options: Mapping[str, Option]
) -> list[str]:
    """What the optimizer would do that the rows do not, unless the table's options chose so."""
    given = {name for name, value in options.items() if value is not None}
    rule = str(options.get("optimizer") or "adagrad")
    settings: dict[str, tuple[object, tuple[str, ...]]] = {"weight_decay": (0, ("l2",))}
    found = []
    if any(isinstance(optimizer, kind) and rule in rules for kind, rules in RULES.items()):
        settings |= SETTINGS[rule]
    elif "optimizer" not in given:
        found.append(f"{type(optimizer).__name__} (they use Adagrad unless given optimizer=)")
    for name, (default, cures) in settings.items():
        value = group.get(name, default)
        value = tuple(value) if isinstance(value, list) else value
        if value != default and given.isdisjoint(cures):
            advice = f" (see the table's {' and '.join(cures)})" if cures else ""
            found.append(f"{name}={value}{advice}")
    return found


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
