"""DeepFM with paramux.torch.Embedding, on the paramux-server at $PARAMUX_SERVER."""

import os

import workload
from click_log import ACCUMULATOR, FACTOR_LIMIT, ROW

import paramux.torch


def train(args, client):
    workload.tune(args.threads, args.seed)
    embedding = paramux.torch.Embedding(
        ROW, servers=client, init=FACTOR_LIMIT, initial_accumulator=ACCUMULATOR
    )

    def update(step, coming):
        embedding.prefetch(coming)
        step()

    workload.train(args, workload.new_model(args, embedding), update)


if __name__ == "__main__":
    with paramux.torch.connect(os.environ["PARAMUX_SERVER"]) as connection:
        train(workload.read_arguments(__doc__), connection)
