"""DeepFM with a parameter server written by hand on torch.distributed.rpc, over loopback TCP.

It is tuned as paramux is: only distinct ids travel, and the push overlaps the dense update. Its
table is one array that is sized ahead, so ids must be small numbers.
"""

import os
import tempfile

import torch
import workload
from array_table import ArrayTable
from click_log import ROW
from torch.distributed import rpc


class RemoteEmbedding(torch.nn.Module):
    def forward(self, ids):
        self.keys, places = ids.unique(return_inverse=True)
        self.rows = rpc.rpc_sync("server", ArrayTable.pull, [self.keys]).requires_grad_()
        return self.rows.index_select(0, places.flatten()).view(*ids.shape, ROW)

    def start_push(self):
        return rpc.rpc_async("server", ArrayTable.push, [self.keys, self.rows.grad])


def train(args):
    rpc.rpc_sync("server", ArrayTable.create, [args])
    model = workload.new_model(args, RemoteEmbedding())

    def update(step, _):
        pushed = model.embedding.start_push()
        step()
        pushed.wait()

    workload.train(args, model, update)


def take_part(rank, args, meeting):
    workload.tune(args.threads, args.seed)
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=f"file://{meeting}/store",
        num_worker_threads=4,
        _transports=["uv"],
        _channels=["basic"],
    )
    rpc.init_rpc(["worker", "server"][rank], rank=rank, world_size=2, rpc_backend_options=options)
    if rank == 0:
        train(args)
    rpc.shutdown()


if __name__ == "__main__":
    arguments = workload.read_arguments(__doc__)
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["TP_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(
            take_part, (arguments, folder), 2, start_method="fork"
        )
