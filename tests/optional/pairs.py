"""One of PyTorch's embedding modules beside one of ours. It needs no pytest, which a GPU host may
lack: `pairs.py DEVICE` runs the test of that device."""

import sys

import torch
from torch import nn

import paramux.torch

IDS = torch.tensor([[1, 2, 2], [0, 5, 1]])


def pair(kind="Embedding", optimizer="sgd", **arguments):
    """A module of PyTorch's and one of ours, with the same rows."""
    theirs = getattr(nn, kind)(8, 3, **arguments)
    ours = getattr(paramux.torch, kind)(3, optimizer=optimizer, **arguments)
    ours.table.set(range(8), theirs.weight.detach())
    return theirs, ours


def assert_same_rows(theirs, ours):
    torch.testing.assert_close(torch.from_numpy(ours.table.pull(range(8))), theirs.weight.detach())


def assert_outputs_follow(device):
    modules = [module.to(device) for module in pair()]
    for module in modules:
        output = module(IDS.to(device))
        assert output.device.type == device
        output.square().sum().backward()
        torch.optim.SGD(module.parameters(), lr=0.1).step()
    assert_same_rows(modules[0].cpu(), modules[1])


if __name__ == "__main__":
    assert_outputs_follow(sys.argv[1])
