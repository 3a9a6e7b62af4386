"""DeepFM in one PyTorch process, with sparse gradients for its table."""

import workload
from torch import nn

if __name__ == "__main__":
    args = workload.read_arguments(__doc__)
    workload.tune(args.threads, args.seed)
    table = nn.Embedding.from_pretrained(workload.new_table(args), freeze=False, sparse=True)
    workload.train(args, workload.new_model(args, table), lambda step, _: step())
