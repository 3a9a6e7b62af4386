"""DeepFM in one PyTorch process, with torch.compile on the dense part: its forward pass, its
gradients and its Adagrad are one graph. The table has a sparse Adagrad written by hand, or with
--fbgemm is FBGEMM's, whose backward pass is its optimizer. --bf16 is for the hidden layers."""

import functools

import numpy as np
import torch
import workload
from click_log import ACCUMULATOR, BATCH, FACTORS, FIELDS, RATE, ROW
from torch import nn

LOOKUPS = BATCH * FIELDS
compiled = torch.compile(fullgraph=True, dynamic=False, options={"cpp_wrapper": True})
counting = functools.cache(np.arange)


def adagrad(weights, squares, slopes):
    """The new weights and sums of squares."""
    squares = squares + slopes * slopes
    return weights - RATE * slopes * squares.rsqrt(), squares


def grouped(ids):
    """The distinct ids; the places of all ids, id by id; and where each id's places start. NumPy
    sorts ids, with their places in the low bits, in a fraction of the time of torch.unique."""
    bits = len(ids).bit_length()
    pairs = np.sort(ids.numpy() << bits | counting(len(ids)))
    ids, places = pairs >> bits, pairs & (1 << bits) - 1
    starts = np.flatnonzero(np.diff(ids, prepend=-1))
    return [torch.from_numpy(it) for it in (ids[starts], places, starts)]


@compiled
def apply_adagrad(states, keys, sums):
    for state, slopes in zip(states, sums, strict=True):
        state[keys] = torch.stack(adagrad(*state[keys].unbind(1), slopes), dim=1)


def update_rows(states, keys, sums):
    """A state is (rows, 2, width): each row's weights, and their sums of squares."""
    for varying in (keys, *sums):
        torch._dynamo.mark_dynamic(varying, 0)
    apply_adagrad(states, keys, sums)


class DensePart(workload.DeepFM):
    """Takes the rows that a table has looked up, in the place of their ids."""

    def look_up(self, rows):
        return self.embedding.factors_and_weights(rows)


class HandMadeTable:
    """The factors are apart from the linear weights, so that they fill whole vectors. Each lies
    beside its sums of squares, so that an update finds both in one place."""

    def __init__(self, rows):
        self.states = [
            torch.stack([part, torch.full_like(part, ACCUMULATOR)], dim=1)
            for part in rows.split([FACTORS, 1], dim=1)
        ]

    def look_up(self, ids):
        self.ids = ids.flatten()
        return [it[:, 0].index_select(0, self.ids).view(BATCH, FIELDS, -1) for it in self.states]

    @staticmethod
    def factors_and_weights(rows):
        return rows

    def update(self, slopes):
        """A bag sums each id's gradients, faster than index_add_ does."""
        keys, places, starts = grouped(self.ids)
        sums = [
            nn.functional.embedding_bag(places, it.reshape(LOOKUPS, -1), starts, mode="sum")
            for it in slopes
        ]
        update_rows(self.states, keys, sums)


def fused_bags(rows, width, pooling="SUM", accumulator=ACCUMULATOR):
    """FBGEMM's table, with these rows padded to `width`."""
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

    bags = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        [(len(rows), width, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)],
        optimizer=fbgemm.OptimType.EXACT_ADAGRAD,
        learning_rate=RATE,
        eps=0,
        bounds_check_mode=fbgemm.BoundsCheckMode.NONE,
        pooling_mode=fbgemm.PoolingMode[pooling],
    )
    bags.split_embedding_weights()[0].zero_()[:, : rows.shape[1]].copy_(rows)
    bags.split_optimizer_states()[0][0].fill_(accumulator)
    return bags


class FusedTable:
    """FBGEMM wants a width that is a multiple of 4. Each lookup is a bag of one id."""

    WIDTH = -(-ROW // 4) * 4

    def __init__(self, rows):
        self.bags = fused_bags(rows, self.WIDTH)
        self.offsets = torch.arange(LOOKUPS + 1)

    def look_up(self, ids):
        self.rows = self.bags(ids.flatten(), self.offsets)
        return self.rows.detach().view(BATCH, FIELDS, self.WIDTH)

    @staticmethod
    def factors_and_weights(rows):
        return rows[..., :FACTORS], rows[..., FACTORS:ROW]

    def update(self, slopes):
        self.rows.backward(slopes.view_as(self.rows))


def dense_step(model, loss_of, accumulator=ACCUMULATOR):
    """A function of a batch's rows and the rest of it, which updates the dense weights and returns
    the gradient of the rows. loss_of takes the weights by name, and then the same."""
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    squares = {name: torch.full_like(weight, accumulator) for name, weight in weights.items()}

    @compiled
    def step(*batch):
        slopes, of_rows = torch.func.grad(loss_of, argnums=(0, 1))(weights, *batch)
        for name, weight in weights.items():
            new_weight, new_squares = adagrad(weight, squares[name], slopes[name])
            weight.copy_(new_weight)
            squares[name].copy_(new_squares)
        return of_rows

    return step


def main():
    args = workload.read_arguments(__doc__, "--fbgemm", "--bf16")
    workload.tune(args.threads, args.seed)
    table = (FusedTable if args.fbgemm else HandMadeTable)(workload.new_table(args))
    dense = workload.new_model(args, table, DensePart)

    def loss_of(weights, rows, numbers, labels):
        with torch.autocast("cpu", torch.bfloat16, enabled=args.bf16):
            scores = torch.func.functional_call(dense, weights, (rows, numbers))
        return nn.functional.binary_cross_entropy_with_logits(scores, labels)

    train_dense = dense_step(dense, loss_of)

    class Whole(nn.Module):
        def forward(self, ids, numbers):
            return dense(table.look_up(ids), numbers)

    def step(batch, _):
        ids, numbers, labels = batch
        table.update(train_dense(table.look_up(ids), numbers, labels))

    workload.time_pass(args, Whole(), step)


if __name__ == "__main__":
    main()
