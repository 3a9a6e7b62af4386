"""DeepFM, or with --dcn that model, in one PyTorch process on a GPU. The table is on the GPU too,
or with --host-table in host memory. Nothing is compiled, since that needs a C compiler.

It is tuned as paramux is: only a batch's distinct rows and their gradients travel, through pinned
memory, and the host updates them while the GPU updates the dense weights."""

import torch
import workload
from array_table import ArrayTable
from click_log import BATCH, FIELDS


class DeviceEmbedding(torch.nn.Module):
    """The table is where the ids are."""

    def pull(self, keys):
        self.keys = keys
        return ArrayTable.pull(keys)

    def forward(self, ids):
        keys, places = ids.unique(return_inverse=True)
        self.rows = self.pull(keys).requires_grad_()
        return self.rows.index_select(0, places.flatten()).view(*ids.shape, -1)

    def update(self, dense_step, _):
        dense_step()
        ArrayTable.push(self.keys, self.rows.grad)


class HostEmbedding(DeviceEmbedding):
    """One buffer serves both directions. The host writes to it only after the blocking download
    of the keys, which is queued behind the last upload."""

    def __init__(self, args, width):
        super().__init__()
        most_keys = max(args.batch_size, BATCH) * FIELDS
        self.buffer = torch.empty(most_keys, width, pin_memory=args.device == "cuda")

    def pull(self, keys):
        self.keys = keys.cpu()
        rows = ArrayTable.pull(self.keys, out=self.buffer[: len(keys)])
        return rows.to(keys.device, non_blocking=True, copy=True)

    def update(self, dense_step, _):
        gradients = self.buffer[: len(self.keys)].copy_(self.rows.grad)
        dense_step()
        ArrayTable.push(self.keys, gradients)


def main():
    args = workload.read_arguments(__doc__, "--dcn", "--host-table", on_device=True)
    workload.tune(args.threads, args.seed)
    kind = workload.Dcn if args.dcn else workload.DeepFM
    ArrayTable.create(args, kind.WIDTH, "cpu" if args.host_table else args.device)
    embedding = HostEmbedding(args, kind.WIDTH) if args.host_table else DeviceEmbedding()
    workload.train(args, workload.new_model(args, embedding, kind), embedding.update)


if __name__ == "__main__":
    main()
