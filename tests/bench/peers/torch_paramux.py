"""DeepFM with paramux.torch.Embedding, and a paramux-server in another process on loopback TCP."""

import subprocess
import tempfile

import numpy as np
import torch
import workload

import paramux.torch


def train(args, client):
    workload.tune(args.threads)
    model = workload.DeepFM(paramux.torch.Embedding(workload.ROW, servers=client))
    optimizer = torch.optim.Adagrad(model.parameters(), workload.RATE)

    def step(batch, coming):
        optimizer.zero_grad()
        loss = workload.loss_of(model, batch)
        loss.backward()
        if args.prefetch:
            model.embedding.prefetch(coming[0])
        optimizer.step()
        return loss.item()

    workload.time_steps(step, workload.batches_of(np.load(args.rows)), args.seconds)


if __name__ == "__main__":
    parser = workload.read_arguments(__doc__)
    parser.add_argument("--prefetch", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        words = ["paramux-server", "--listen", "tcp://127.0.0.1:0", "--key-file", f"{folder}/key"]
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
            try:
                endpoint = server.stdout.readline().split()[-1]
                with paramux.torch.connect(endpoint, key_file=f"{folder}/key") as connection:
                    train(arguments, connection)
            finally:
                server.terminate()
