"""Writes a module as an ONNX file that `paramux-worker train` trains as PyTorch would.

ONNX describes inference, so the exporters drop whatever only matters to gradients. This watches the
module's calls while it is traced, and puts those facts into the marks that docs/onnx.md lists.
"""

import contextlib
import inspect
import os
import pathlib
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.backends import opt_einsum
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from paramux.torch._export_checks import (
    GET_DATA,
    CallChecker,
    check_gradients,
    check_modules,
    refuse,
    tensors_in,
)
from paramux.torch._export_rewrites import attention_rewritten, rewritten

_MARK = "paramux: "
_OPSET = 17  # the first with LayerNormalization
_BOOL = 9  # onnx.TensorProto.BOOL
_MOST_INTERNAL_BYTES = 1 << 30  # an ONNX file holds at most 2 GB
_INDEXINGS = ("__getitem__", "index_select", "select")
# The exporter would round these towards zero. It gets torch.div right.
_FLOOR_DIVISIONS: dict[str, Callable[..., torch.Tensor]] = {
    "floor_divide": torch.div,
    "__floordiv__": torch.div,
    "__rfloordiv__": lambda x, y, **mode: torch.div(y, x, **mode),
    "floor_divide_": torch.Tensor.div_,
    "__ifloordiv__": torch.Tensor.div_,
}


class _Detach(torch.autograd.Function):
    """The exporter would remove an Identity, so until `_finish` this is a Mean of one operand."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        y = x.clone()
        ctx.mark_non_differentiable(y)
        return y

    @staticmethod
    def symbolic(graph: Any, x: Any) -> Any:
        return graph.op("Mean", x)


def _detach(x: torch.Tensor) -> Any:
    return _Detach.apply(x) if x.is_floating_point() else x


def _padded_bags(call: dict[str, Any]) -> Any:
    """The exporter refuses an EmbeddingBag with padding, so it becomes lookups under a mask."""
    ids, weight = call["input"], call["weight"]
    if ids.dim() != 2 or call["mode"] == "max":
        raise refuse("an EmbeddingBag with padding_idx and either offsets or mode='max'")
    shares = (ids != call["padding_idx"]).to(weight.dtype)
    if call["mode"] == "mean":
        shares = shares / shares.sum(1, keepdim=True).clamp(min=1)
    if call["per_sample_weights"] is not None:
        shares = shares * call["per_sample_weights"]
    return (functional.embedding(ids, weight) * shares.unsqueeze(-1)).sum(1)


def _are_sizes(operands: Sequence[Any]) -> bool:
    """In a trace a size is a tensor. Arithmetic on sizes stays plain, so that shapes are known."""
    return not any(x.dim() or x.is_floating_point() for x in tensors_in(operands)) and all(
        torch.is_tensor(x) or (isinstance(x, int) and x >= 0) for x in operands
    )


def _caller() -> str:
    """The module whose call reached the function that calls this."""
    return str(sys._getframe(2).f_globals.get("__name__"))


class _Watcher(TorchFunctionMode):
    """Notes each lookup's padding row, puts a node wherever a gradient stops, and rewrites calls
    that the exporter gets wrong. A second pass knows the padding rows from its start."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.parameters = {id(parameter) for parameter in model.parameters()}
        self.padding: dict[int, int | None] = {}  # by the id of a parameter
        # The calls of a scripted model are not seen, so its modules have to tell.
        for module in model.modules():
            if getattr(module, "original_name", None) == "Embedding":
                names = ("weight", "padding_idx", "max_norm", "scale_grad_by_freq")
                self.note_lookup({name: getattr(module, name) for name in names})

    def note_lookup(self, call: dict[str, Any]) -> None:
        weight, row = call["weight"], call["padding_idx"]
        if call["max_norm"] is not None or call["scale_grad_by_freq"]:
            raise refuse("an embedding's max_norm or scale_grad_by_freq")
        if row is not None and row < 0:
            row = call["padding_idx"] = row + int(weight.shape[0])
        if id(weight) in self.parameters:
            if self.padding.setdefault(id(weight), row) != row:
                raise refuse("two lookups of one matrix that differ in padding_idx")
        elif row is not None and weight.requires_grad:
            raise refuse("the padding_idx of a matrix that is computed from parameters")

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func == GET_DATA:
            return _detach(args[0])  # the tracer would record the example's values
        name = getattr(func, "__name__", "")
        if name in ("__bool__", "__int__") and _caller().startswith("torch.nn."):
            # PyTorch's own checks of sizes. The tracer's warning would name this file instead.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Converting a tensor")
                return func(*args)
        if name in _FLOOR_DIVISIONS and not kwargs and not _are_sizes(args):
            func, kwargs = _FLOOR_DIVISIONS[name], {"rounding_mode": "floor"}
        if name in _INDEXINGS and args and self.padding.get(id(args[0])) is not None:
            # Any Gather of the matrix itself would spare its padding row. The worker folds `* 1`.
            args = [args[0].neg().neg(), *args[1:]]
        if func in (functional.embedding, functional.embedding_bag):
            bound = inspect.signature(func).bind(*args, **kwargs)
            bound.apply_defaults()
            self.note_lookup(bound.arguments)
            if func is functional.embedding_bag and bound.arguments["padding_idx"] is not None:
                func, args, kwargs = _padded_bags, [bound.arguments], {}
        func, args, kwargs = rewritten(func, args, kwargs)
        learns = any(x.requires_grad for x in tensors_in((args, kwargs)))
        result = func(*args, **kwargs)
        # A view that is taken under no_grad() claims to need a gradient, but passes none back.
        stops = not torch.is_grad_enabled() or not any(x.requires_grad for x in tensors_in(result))
        if not (learns and stops and any(x.is_floating_point() for x in tensors_in(result))):
            return result
        return tree_map_only(torch.Tensor, _detach, result)


class _Watched(nn.Module):
    """Takes the inputs by position and gives a flat tuple, as the tracer wants."""

    def __init__(self, model: nn.Module, keywords: list[str] | None) -> None:
        super().__init__()
        self.model, self.keywords, self.watcher = model, keywords, _Watcher(model)

    def call(self, *inputs: torch.Tensor) -> object:
        if self.keywords:
            return self.model(**dict(zip(self.keywords, inputs, strict=True)))
        return self.model(*inputs)

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with self.watcher:
            outputs = self.call(*inputs)
        return tuple(tensors_in(outputs))


@contextlib.contextmanager
def _left_as_it_was(model: nn.Module, training: bool = True) -> Iterator[None]:
    """A forward pass moves running statistics and the random generator. Any other change is a part
    of training that the file would lack."""
    statistics = [
        (buffer, buffer.clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
        if name in ("running_mean", "running_var", "num_batches_tracked")
    ]
    before = {name: (x, x._version, x.detach().sum()) for name, x in _state_of(model).items()}
    modes = [(module, module.training) for module in model.modules()]
    try:
        if not training:
            for module in model.modules():  # An override of eval() might change weights.
                module.training = False
        elif not model.training:
            model.train()
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            yield
    finally:
        for module, mode in modes:
            module.training = mode
        for buffer, start in statistics:
            buffer.copy_(start)
    restored = {id(buffer) for buffer, _ in statistics}
    for name, x in _state_of(model).items():
        old, version, total = before.get(name, (None, 0, x))
        # A change through `.data` leaves the version as it is.
        same = x is old and x._version == version and x.sum().allclose(total, 0, 0, equal_nan=True)
        if not same and id(x) not in restored:
            raise refuse(f"the change that forward() makes to {name}")


def _state_of(model: nn.Module) -> dict[str, torch.Tensor]:
    return {
        **dict(model.named_parameters(remove_duplicate=False)),
        **dict(model.named_buffers(remove_duplicate=False)),
    }


def _argument_names(model: Any) -> list[str]:
    if isinstance(model, torch.jit.ScriptModule):
        forward: Any = model.forward
        return [argument.name for argument in forward.schema.arguments[1:]]
    listed = inspect.signature(model.forward).parameters.values()
    return [it.name for it in listed if it.kind <= it.POSITIONAL_OR_KEYWORD]


def _name_inputs(model: nn.Module, inputs: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
    names = _argument_names(model)
    return {names[i] if i < len(names) else f"input_{i}": x for i, x in enumerate(inputs)}


def _name_outputs(outputs: object) -> list[str]:
    tensors = tensors_in(outputs)
    if isinstance(outputs, Mapping) and all(torch.is_tensor(x) for x in outputs.values()):
        return list(outputs)
    names = [f"output_{i}" if i else "output" for i in range(len(tensors))]
    scalars = [i for i, x in enumerate(tensors) if x.dim() == 0]
    if len(scalars) == 1:
        names[scalars[0]] = "loss"
    return names


def _trace(
    watched: _Watched, inputs: dict[str, torch.Tensor], output_names: list[str], path: str
) -> None:
    """With these options the TorchScript exporter merges, renames and folds no parameter."""
    module: nn.Module = watched
    if isinstance(watched.model, torch.jit.ScriptModule):
        module = watched.model
        inputs = {name: inputs[name] for name in _argument_names(module)[: len(inputs)]}
    has_choice = "dynamo" in inspect.signature(torch.onnx.export).parameters
    choice: dict[str, Any] = {"dynamo": False} if has_choice else {}
    # The file has no place for the order of an einsum, and the search for one reads sizes.
    with warnings.catch_warnings(), opt_einsum.flags(enabled=False), attention_rewritten(_OPSET):
        # What the tracer says of the model's own code, such as a branch on its data, still shows.
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.filterwarnings("ignore", "Converting a tensor", module=r"torch\.nn")
        warnings.filterwarnings("ignore", ".*(padding_idx|export mode is set|num_batches_tracked)")
        warnings.filterwarnings("ignore", ".*batch_size other than 1")  # first states follow it
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=output_names,
            dynamic_axes={name: {0: "rows"} for name in inputs},
            opset_version=_OPSET,
            training=torch.onnx.TrainingMode.PRESERVE,
            do_constant_folding=False,
            **choice,
        )


def _finish(graph: Any, names: Mapping[str, str]) -> None:
    """Marks each detach, turns dropout on, and restores the module's own names, in bodies too."""
    for port in [*graph.initializer, *graph.input, *graph.output, *graph.value_info]:
        port.name = names.get(port.name, port.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        if node.op_type == "Mean" and len(node.input) == 1:
            node.op_type, node.doc_string = "Identity", _MARK + "detach"
        if node.op_type == "Dropout" and len(node.input) == 2:  # as attention's is exported
            node.input.append(f"{node.output[0]}/training_mode")
            graph.initializer.add(name=node.input[2], data_type=_BOOL, int32_data=[1])
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _finish(attribute.g, names)


def _mark_of(tensor: torch.Tensor | None, padding: Mapping[int, int | None]) -> str:
    if not isinstance(tensor, nn.Parameter):
        return "buffer"
    if not tensor.requires_grad:
        return "frozen"
    row = padding.get(id(tensor))
    return "trained" if row is None else f"trained, padding_idx={row}"


def export(
    model: nn.Module,
    example: torch.Tensor | Sequence[torch.Tensor] | Mapping[str, torch.Tensor],
    path: str | os.PathLike[str],
    *,
    output_names: Sequence[str] | None = None,
) -> None:
    """Writes `model` for `paramux-worker train --model`, and leaves it as it was.

    `example` is a batch: the arguments of `forward`, by position or by name, each with the rows as
    its first axis. Raises ValueError if the model trains in a way that the file cannot carry, and
    warns if the file and the model give different results on the example.
    """
    # PyTorch's exporter needs onnx too, but the rest of this package does not.
    import onnx

    from paramux.torch._export_compare import find_difference

    given = [example] if isinstance(example, torch.Tensor) else example
    inputs = dict(given) if isinstance(given, Mapping) else _name_inputs(model, given)
    if not inputs or not all(
        torch.is_tensor(x) and x.dim() and len(x) > 1 for x in inputs.values()
    ):
        raise ValueError("paramux.torch.export: each example must be a tensor of 2 or more rows")
    check_modules(model)
    watched = _Watched(model, list(inputs) if isinstance(given, Mapping) else None)
    checker = CallChecker()
    with _left_as_it_was(model), checker:
        outputs = watched.call(*inputs.values())
    checker.check_unchanged(outputs)
    check_gradients(outputs)
    names, state = list(output_names or _name_outputs(outputs)), _state_of(model)
    ports = [*inputs, *names]
    if taken := [name for name in ports if name in state or ports.count(name) > 1]:
        raise refuse(f"two inputs, outputs or tensors that are named {taken[0]}")
    with tempfile.TemporaryDirectory(dir=pathlib.Path(path).parent) as folder:
        traced = os.path.join(folder, "traced.onnx")
        with _left_as_it_was(model):
            watched(*inputs.values())  # finds the padding rows
            _trace(watched, inputs, names, traced)
        file = onnx.load(traced)
    _finish(file.graph, {f"model.{name}": name for name in state})
    for initializer in file.graph.initializer:
        tensor = state.get(initializer.name)
        initializer.doc_string = _MARK + _mark_of(tensor, watched.watcher.padding)
        if tensor is not None and not isinstance(tensor, nn.Parameter):
            # Tracing was a step for the running statistics.
            initializer.raw_data = tensor.cpu().numpy().tobytes()
    for training in (True, False):
        with _left_as_it_was(model, training):
            difference = find_difference(file, watched.call, inputs, training)
        if difference:
            warnings.warn(f"paramux.torch.export: {difference}", stacklevel=2)
            break
    data = pathlib.Path(f"{os.fspath(path)}.data")
    if large := sum(x.numel() * x.element_size() for x in state.values()) > _MOST_INTERNAL_BYTES:
        data.unlink(missing_ok=True)  # onnx would append to it
    onnx.save(file, os.fspath(path), save_as_external_data=large, location=data.name)
