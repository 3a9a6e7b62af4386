"""DeepFM in one PyTorch process, with sparse gradients for its table."""

import workload
from torch import nn

if __name__ == "__main__":
    args = workload.read_arguments(__doc__)
    workload.tune(args.threads, args.seed)
    table = nn.Embedding.from_pretrained(workload.new_table(args), freeze=False, sparse=True)
    model, optimizer = workload.new_model(args, table)
    workload.train(args, model, optimizer, lambda _: optimizer.step())
