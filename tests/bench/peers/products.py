"""The matrix products of a DeepFM step and nothing else, by PyTorch's BLAS.

Each core runs the steps of a process of its own, so no time goes into sharing a product."""

import itertools
import multiprocessing

import stopwatch
import torch
import workload
from click_log import BATCH, FACTORS, FIELDS, NUMBERS

STEPS, WARM_UP_STEPS = 65, 5


def measure(hidden, everyone, rates):
    workload.tune(1, 0)
    products = []
    for inputs, outputs in itertools.pairwise([FIELDS * FACTORS + NUMBERS, *hidden, 1]):
        x, weights = torch.randn(BATCH, inputs), torch.randn(outputs, inputs)
        slopes = torch.randn(BATCH, outputs)
        for a, b in [(x, weights.T), (slopes.T, x), (slopes, weights)]:
            products.append((a, b, a @ b))

    def step(_):
        for a, b, result in products:
            torch.mm(a, b, out=result)

    everyone.wait()
    rates.put(BATCH * stopwatch.rate_of(step, range(STEPS), WARM_UP_STEPS))


if __name__ == "__main__":
    args = workload.read_arguments(__doc__)
    forking = multiprocessing.get_context("fork")
    barrier, found = forking.Barrier(args.threads), forking.SimpleQueue()
    for _ in range(args.threads):
        forking.Process(target=measure, args=(args.hidden, barrier, found)).start()
    stopwatch.report(figure=sum(found.get() for _ in range(args.threads)))
