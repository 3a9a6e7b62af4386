"""Runs an exported file and its model on the example, as in training and as in prediction.

Dropout is off on both sides. ONNX's reference evaluator runs the file, and has faults of its own,
so a difference is grounds for a warning and not for an error.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from torch.utils._python_dispatch import TorchDispatchMode

from paramux.torch._export_checks import tensors_in

_MOST_ROWS = 8  # the evaluator is slow
_TOLERANCE = 1e-3


class _WithoutDropout(TorchDispatchMode):
    """Reaches the dropout inside attention and TorchScript too."""

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.ops.aten.bernoulli_.float:  # Dropout divides this mask by its mean.
            return args[0].fill_(args[1] if args[1:] else 0.5)
        if func is torch.ops.aten.native_dropout.default:
            return func(args[0], 0.0, False)
        return func(*args, **(kwargs or {}))


# The evaluator finds an operator by the name of its class.
class Dropout(OpRun):
    def _run(self, *inputs: Any, **_: Any) -> tuple[Any, ...]:
        return inputs[0], np.ones(inputs[0].shape, bool)


class BatchNormalization(OpRun):
    """Uses the running statistics, as `paramux-worker predict` does."""

    def _run(self, *inputs: Any, **attributes: Any) -> tuple[Any, ...]:
        x, *by_channel = inputs
        scale, bias, mean, variance = (it.reshape(-1, *[1] * (x.ndim - 2)) for it in by_channel)
        y = (x - mean) / np.sqrt(variance + attributes["epsilon"]) * scale + bias
        return y.astype(x.dtype), *inputs[3:]


class LogSoftmax(OpRun):
    """The evaluator's own gives -inf for a small probability."""

    def _run(self, *inputs: Any, **attributes: Any) -> tuple[Any, ...]:
        return (torch.tensor(inputs[0]).log_softmax(attributes["axis"]).numpy(),)


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


class _Recurrent(OpRun):
    """As PyTorch writes them. The evaluator's own lack a second direction and rows' lengths."""

    def step(self, x: Any, h: Any, states: Any, attributes: Mapping[str, Any]) -> Any:
        """From what the input and the hidden state add to the gates, to the next states."""
        raise NotImplementedError

    def _run(self, *inputs: Any, **attributes: Any) -> tuple[Any, ...]:
        x, w, r, biases, lengths, *starts = inputs
        ends = np.stack(starts)  # (states, directions, rows, width)
        y = np.zeros((len(x), *ends.shape[1:]), x.dtype)
        for way in range(len(w)):
            w_bias, r_bias = (0, 0) if biases is None else np.split(biases[way], 2)
            for t in range(len(x))[:: -1 if way else 1]:
                sums = x[t] @ w[way].T + w_bias, ends[0, way] @ r[way].T + r_bias
                states = np.stack(self.step(*sums, ends[:, way], attributes))
                running = slice(None) if lengths is None else t < lengths
                ends[:, way, running], y[t, way, running] = states[:, running], states[0, running]
        return y, *ends


class RNN(_Recurrent):
    def step(self, x: Any, h: Any, states: Any, attributes: Mapping[str, Any]) -> Any:
        relu = attributes["activations"][0] == "Relu"
        return [np.maximum(x + h, 0) if relu else np.tanh(x + h)]


class GRU(_Recurrent):
    def step(self, x: Any, h: Any, states: Any, attributes: Mapping[str, Any]) -> Any:
        update, reset, _ = np.split(_sigmoid(x + h), 3, 1)
        candidate = np.tanh(np.split(x, 3, 1)[2] + reset * np.split(h, 3, 1)[2])
        return [candidate + update * (states[0] - candidate)]


class LSTM(_Recurrent):
    def step(self, x: Any, h: Any, states: Any, attributes: Mapping[str, Any]) -> Any:
        admit, output, forget, candidate = np.split(x + h, 4, 1)
        cell = _sigmoid(forget) * states[1] + _sigmoid(admit) * np.tanh(candidate)
        return [_sigmoid(output) * np.tanh(cell), cell]


def _arrays(nest: object) -> list[NDArray[Any]]:
    return [x.detach().cpu().numpy().copy() for x in tensors_in(nest)]


def _agree(found: NDArray[Any], wanted: NDArray[Any]) -> bool:
    found, wanted = np.asarray(found, np.float64), np.asarray(wanted, np.float64)
    # Rounding errors grow with the terms of a sum, which may be far larger than the sum.
    slack = _TOLERANCE * np.abs(wanted[np.isfinite(wanted)]).max(initial=0.01)
    return found.shape == wanted.shape and np.allclose(found, wanted, 0, slack, equal_nan=True)


def _compare(file: Any, outputs: object, feeds: Mapping[str, Any], training: bool) -> str | None:
    operators: list[Any] = [Dropout, LogSoftmax, RNN, GRU, LSTM]
    operators += [] if training else [BatchNormalization]
    found: Any = ReferenceEvaluator(file, new_ops=operators).run(None, dict(feeds))
    wanted = _arrays(outputs)
    if len(found) != len(wanted):
        return "the number of outputs"
    ports = zip(file.graph.output, found, wanted, strict=True)
    return next((port.name for port, ours, theirs in ports if not _agree(ours, theirs)), None)


def find_difference(
    file: Any, call: Callable[..., object], inputs: Mapping[str, torch.Tensor], training: bool
) -> str | None:
    """The words of a warning, if one is due. `call` runs the model in the given mode."""
    rows = [x[:_MOST_ROWS].clone() for x in inputs.values()]
    feeds = dict(zip(inputs, _arrays(rows), strict=True))
    mode = "in training" if training else "after eval()"
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            with _WithoutDropout():
                outputs = call(*rows)
            what = _compare(file, outputs, feeds, training)
    except Exception as error:  # of the model's own code, or of the evaluator
        return f"{mode}, the file could not be checked against the model: {error!r}"
    advice = (
        "Look in forward() for state kept in Python, NumPy, random numbers or a fixed batch size."
        if training
        else "Evaluation and predict will take the branches of self.training that training takes."
    )
    return what and f"{mode}, {what} differs between the file and the model. {advice}"
