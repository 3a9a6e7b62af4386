"""Refuses what a model does that tracing would leave out of an ONNX file without a word."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten

_DATA: Any = torch.Tensor.data
GET_DATA = _DATA.__get__
_REFUSED_CALLS = {
    torch.Tensor.detach_: "detach_(); use detach()",
    _DATA.__set__: "an assignment to .data; use x + (new - x).detach()",
    torch.Tensor.register_hook: "a backward hook that forward() registers",
    torch.Tensor.register_post_accumulate_grad_hook: "a backward hook that forward() registers",
}


def refuse(what: str) -> ValueError:
    return ValueError(f"paramux.torch.export: an ONNX file cannot carry {what}")


def tensors_in(nest: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_flatten(nest)[0] if isinstance(leaf, torch.Tensor)]


class CallChecker(TorchFunctionMode):
    """Watches a forward pass that is not traced.

    The tracer follows a change in place only in the tensor that the call names. Any other tensor
    on the same memory keeps its old values in the file. Such tensors share one version counter.
    """

    def __init__(self) -> None:
        super().__init__()
        self.versions: dict[torch.Tensor, int] = {}  # as of the last call that named the tensor

    def check_unchanged(self, nest: object) -> None:
        if any(x._version != self.versions[x] for x in tensors_in(nest) if x in self.versions):
            raise refuse("a change in place through a view, detach() or .data; make a new tensor")

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func in _REFUSED_CALLS:
            raise refuse(_REFUSED_CALLS[func])
        if func == GET_DATA:
            func = torch.Tensor.detach  # .data has a version counter of its own
        operands = [x for x in tensors_in((args, kwargs)) if not x.is_inference()]
        before = {x: x._version for x in operands}
        stale = [x for x in operands if self.versions.get(x, before[x]) != before[x]]
        result = func(*args, **(kwargs or {}))
        if results := tensors_in(result):  # To ask for a size or a type does not read the values.
            self.check_unchanged(stale)
        changed = [x for x in operands if x._version != before[x]]
        if not torch.is_grad_enabled() and any(x._base is None and x.grad_fn for x in changed):
            raise refuse("a change in place under no_grad() to a tensor that has a gradient")
        self.versions.update({x: x._version for x in changed + results if not x.is_inference()})
        for x in operands:
            self.versions.setdefault(x, before[x])
        return result


def check_modules(model: nn.Module) -> None:
    for name, module in model.named_modules(prefix="model"):
        if type(module).__module__.startswith("paramux."):
            raise refuse(f"the rows of {name}, which are on servers; use torch.nn's module")
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and (
            module.momentum is None or not module.track_running_stats
        ):
            raise refuse(f"{name}'s momentum=None or track_running_stats=False")
        own = module.parameters(recurse=False)
        if module._backward_hooks or any(
            it._backward_hooks or it._post_accumulate_grad_hooks for it in own
        ):
            raise refuse(f"the backward hook of {name}")
        script = str(getattr(module, "inlined_graph", ""))
        if any(word in script for word in ("aten::detach", "prim::data", "no_grad")):
            raise refuse(f"a gradient that stops inside {name}, which is TorchScript")


def check_gradients(outputs: object) -> None:
    """The exporter keeps a custom function's forward, whose gradient may be another."""
    waiting, seen = [x.grad_fn for x in tensors_in(outputs)], set()
    while waiting:
        if (step := waiting.pop()) is None or step in seen:
            continue
        if isinstance(step, torch.autograd.function.BackwardCFunction):
            raise refuse(f"{type(step).__name__}, the gradient of a custom autograd.Function")
        seen.add(step)
        waiting += [earlier for earlier, _ in step.next_functions]
