"""Calls that PyTorch's exporter refuses or gets wrong, said again in calls that it exports."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.nn import functional
from torch.onnx import symbolic_opset14

_RECURRENT = (torch.gru, torch.lstm, torch.rnn_relu, torch.rnn_tanh)


def _cross_entropy(call: dict[str, Any]) -> Any:
    """ONNX's loss has neither label smoothing nor probabilities as its target."""
    scores, target, smoothing = call["input"], call["target"], call["label_smoothing"]
    weight, reduction, axis = call["weight"], call["reduction"], min(scores.dim() - 1, 1)
    surprises = -scores.log_softmax(axis)
    if weight is not None:
        surprises = surprises * weight.view(-1, *[1] * (scores.dim() - 2))
    if target.is_floating_point():
        sharp, spread = (surprises * target).sum(axis), surprises.mean(axis)
        shares = torch.ones_like(sharp)
    else:
        ignored = call["ignore_index"]
        counts = target != ignored
        sharp = functional.cross_entropy(
            scores, target, weight, ignore_index=ignored, reduction="none"
        )
        spread = surprises.mean(axis) * counts
        shares = counts.to(scores.dtype) * (1 if weight is None else weight[target * counts])
    losses = (1 - smoothing) * sharp + smoothing * spread if smoothing else sharp
    if reduction == "none":
        return losses
    return losses.sum() / shares.sum() if reduction == "mean" else losses.sum()


def _layer_by_layer(func: Callable[..., Any], args: Sequence[Any]) -> Any:
    """The exporter refuses the dropout between recurrent layers."""
    x, starts, weights, has_biases, n_layers, dropout, training, bidirectional, batch_first = args
    n_weights, n_directions = len(weights) // n_layers, 1 + bidirectional
    ends = []
    for i in range(n_layers):
        mine = slice(i * n_directions, (i + 1) * n_directions)
        x, *states = func(
            functional.dropout(x, dropout) if i else x,
            starts[mine] if torch.is_tensor(starts) else [start[mine] for start in starts],
            weights[i * n_weights : (i + 1) * n_weights],
            *(has_biases, 1, 0.0, training, bidirectional, batch_first),
        )
        ends.append(states)
    return x, *(torch.cat(states) for states in zip(*ends, strict=True))


def _attention(graph: Any, query: Any, key: Any, value: Any, mask: Any, *rest: Any) -> Any:
    """A query whose mask hides every key gives zeros in PyTorch, and NaN in the exporter's form.
    Under a causal mask, the padding at the start of a history is such a query."""
    plain: Any = symbolic_opset14.scaled_dot_product_attention
    if mask.node().mustBeNone():
        return plain(graph, query, key, value, mask, *rest)
    zero, hidden = (graph.op("Constant", value_t=torch.tensor(x)) for x in (0.0, -math.inf))
    if mask.type().scalarType() == "Bool":
        mask = graph.op("Where", mask, zero, hidden)
    sees = graph.op("Greater", graph.op("ReduceMax", mask, axes_i=[-1]), hidden)
    attended = plain(graph, query, key, value, graph.op("Where", sees, mask, zero), *rest)
    return graph.op("Where", sees, attended, zero)


@contextlib.contextmanager
def attention_rewritten(opset: int) -> Iterator[None]:
    """`rewritten` does not see the calls inside nn.MultiheadAttention, but the exporter does."""
    name = "aten::scaled_dot_product_attention"
    torch.onnx.register_custom_op_symbolic(name, _attention, opset)
    try:
        yield
    finally:
        torch.onnx.unregister_custom_op_symbolic(name, opset)


def rewritten(
    func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], Sequence[Any], dict[str, Any]]:
    """The call to trace in place of this one, which is mostly the same."""
    if func is functional.cross_entropy:
        bound = inspect.signature(func).bind(*args, **kwargs)
        bound.apply_defaults()
        call = bound.arguments
        if call["size_average"] is not None or call["reduce"] is not None:  # they overrule it
            by_total = "sum" if call["size_average"] is False else "mean"
            call["reduction"] = "none" if call["reduce"] is False else by_total
        if call["label_smoothing"] or call["target"].is_floating_point():
            return _cross_entropy, [call], {}
    # The form for packed sequences has a list of weights in place of `has_biases`.
    if func in _RECURRENT and not kwargs and isinstance(args[3], bool) and args[5] and args[6]:
        return _layer_by_layer, [func, args], {}
    if func in (torch.diag, torch.Tensor.diag) and args and args[0].dim() == 2:
        return torch.diagonal, [args[0], kwargs.get("diagonal", args[1] if args[1:] else 0)], {}
    return func, args, kwargs
