"""What paramux.torch.export writes in its own way, as PyTorch's exporter refuses it."""

import nets
import onnx
import pytest
import torch
from test_onnx_pytorch import RECURRENT, make
from test_torch_export import check_training
from torch.nn import functional

import paramux.torch

pytestmark = pytest.mark.filterwarnings("error:paramux", "error::torch.jit.TracerWarning")


class Smoothed(nets.Tagger):
    def forward(self, x, tags):
        scores, weight = self.layers(x).transpose(1, 2), self.weighted.weight
        first, taught = scores[..., 0], x[:, :3].softmax(1)[..., :4]
        losses = [
            functional.cross_entropy(scores, tags, weight, label_smoothing=0.2),
            functional.cross_entropy(first, tags[:, 0], reduction="sum", label_smoothing=0.1) / 16,
            functional.cross_entropy(scores, taught, weight, label_smoothing=0.3),
            functional.cross_entropy(first, taught[..., 0], reduction="none").square().mean(),
            (first @ first.T).diag().mean() + torch.diag(first @ x[:, 0, :3].T, -1).sum() / 16,
        ]
        return first, sum(losses)


@pytest.mark.parametrize("kind", [Smoothed, *RECURRENT])
def test_twenty_steps_give_pytorchs_weights(kind):
    net = make(kind)
    paramux.torch.export(net, net.inputs(7), "net.onnx")
    check_training(net)


@pytest.mark.parametrize("kind", [nets.Gru, nets.Lstm])
def test_the_dropout_between_recurrent_layers_is_kept(kind):
    """At this rate nothing is dropped, so the weights can be compared."""
    net = make(kind)
    net.layers.dropout = 1e-9
    paramux.torch.export(net, net.inputs(7), "net.onnx")
    assert [node.op_type for node in onnx.load("net.onnx").graph.node].count("Dropout") == 1
    check_training(net)
