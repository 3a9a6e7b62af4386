"""DeepFM in one PyTorch process, with torch.compile on the dense part: its forward pass, its
gradients and its Adagrad are one graph. The table has a sparse Adagrad written by hand, or with
--fbgemm is FBGEMM's, whose backward pass is its optimizer. --bf16 is for the hidden layers."""

import numpy as np
import torch
import workload
from click_log import ACCUMULATOR, BATCH, FACTORS, FIELDS, RATE, ROW
from torch import nn

LOOKUPS = BATCH * FIELDS
compiled = torch.compile(fullgraph=True, dynamic=False, options={"cpp_wrapper": True})


def adagrad(weights, squares, slopes):
    """The new weights and sums of squares."""
    squares = squares + slopes * slopes
    return weights - RATE * slopes * squares.rsqrt(), squares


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
        self.places = np.arange(LOOKUPS)

    def look_up(self, ids):
        self.ids = ids.flatten()
        return [it[:, 0].index_select(0, self.ids).view(BATCH, FIELDS, -1) for it in self.states]

    @staticmethod
    def factors_and_weights(rows):
        return rows

    def update(self, slopes):
        """NumPy sorts ids, with their places in the low bits, in a fraction of the time that
        torch.unique takes. A bag then sums each id's gradients, faster than index_add_ does."""
        bits = LOOKUPS.bit_length()
        pairs = np.sort(self.ids.numpy() << bits | self.places)
        ids, places = pairs >> bits, torch.from_numpy(pairs & (1 << bits) - 1)
        starts = np.flatnonzero(np.diff(ids, prepend=-1))
        keys, starts = torch.from_numpy(ids[starts]), torch.from_numpy(starts)
        sums = [
            nn.functional.embedding_bag(places, it.reshape(LOOKUPS, -1), starts, mode="sum")
            for it in slopes
        ]
        for varying in (keys, *sums):
            torch._dynamo.mark_dynamic(varying, 0)
        self.apply(keys, sums)

    @compiled
    def apply(self, keys, sums):
        for state, slopes in zip(self.states, sums, strict=True):
            state[keys] = torch.stack(adagrad(*state[keys].unbind(1), slopes), dim=1)


class FusedTable:
    """FBGEMM wants a width that is a multiple of 4. Each lookup is a bag of one id."""

    WIDTH = -(-ROW // 4) * 4

    def __init__(self, rows):
        from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

        self.bags = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
            [(len(rows), self.WIDTH, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)],
            optimizer=fbgemm.OptimType.EXACT_ADAGRAD,
            learning_rate=RATE,
            eps=0,
            bounds_check_mode=fbgemm.BoundsCheckMode.NONE,
        )
        self.bags.split_embedding_weights()[0].zero_()[:, :ROW].copy_(rows)
        self.bags.split_optimizer_states()[0][0].fill_(ACCUMULATOR)
        self.offsets = torch.arange(LOOKUPS + 1)

    def look_up(self, ids):
        self.rows = self.bags(ids.flatten(), self.offsets)
        return self.rows.detach().view(BATCH, FIELDS, self.WIDTH)

    @staticmethod
    def factors_and_weights(rows):
        return rows[..., :FACTORS], rows[..., FACTORS:ROW]

    def update(self, slopes):
        self.rows.backward(slopes.view_as(self.rows))


def dense_step(model, bf16):
    """A function that updates the dense weights, and returns the gradient of the batch's rows."""
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    squares = {name: torch.full_like(weight, ACCUMULATOR) for name, weight in weights.items()}

    def loss_of(weights, rows, numbers, labels):
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            scores = torch.func.functional_call(model, weights, (rows, numbers))
        return nn.functional.binary_cross_entropy_with_logits(scores, labels)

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
    train_dense = dense_step(dense, args.bf16)

    class Whole(nn.Module):
        def forward(self, ids, numbers):
            return dense(table.look_up(ids), numbers)

    def step(batch, _):
        ids, numbers, labels = batch
        table.update(train_dense(table.look_up(ids), numbers, labels))

    workload.time_pass(args, Whole(), step)


if __name__ == "__main__":
    main()
