"""A process's one table of rows, as an array with a sparse Adagrad written by hand."""

import torch
import workload
from click_log import ACCUMULATOR, RATE, ROW


class ArrayTable:
    """Its state is in the class, so that a remote call can name a method. Keys must be distinct."""

    weights = squares = None

    @classmethod
    def create(cls, args, width=ROW, device="cpu"):
        cls.weights = workload.new_table(args, width).to(device)
        cls.squares = torch.full_like(cls.weights, ACCUMULATOR)

    @classmethod
    def pull(cls, keys, out=None):
        return torch.index_select(cls.weights, 0, keys, out=out)

    @classmethod
    def push(cls, keys, gradients):
        """Adagrad, in place wherever PyTorch can."""
        squares = cls.squares.index_select(0, keys).addcmul_(gradients, gradients)
        cls.squares.index_copy_(0, keys, squares)
        rows = cls.pull(keys).addcdiv_(gradients, squares.sqrt_(), value=-RATE)
        cls.weights.index_copy_(0, keys, rows)
