"""An MLP or a CNN on Fashion-MNIST in PyTorch with fused Adam: alone, or with DDP over gloo."""

import argparse
import itertools
import os
import pathlib
import tempfile

import numpy as np
import stopwatch
import torch
import workload
from torch import distributed, nn

WIDTHS, BATCH, RATE = (784, 256, 128, 10), 128, 0.001
IMAGE = (1, 28, 28)


def load(folder, name):
    images = np.fromfile(folder / f"{name}-images-idx3-ubyte", np.uint8, offset=16)
    labels = np.fromfile(folder / f"{name}-labels-idx1-ubyte", np.uint8, offset=8)
    return torch.from_numpy(images).view(-1, WIDTHS[0]).float(), torch.from_numpy(labels).long()


def new_mlp():
    net = nn.Sequential()
    for inputs, outputs in itertools.pairwise(WIDTHS):
        net.extend([nn.Linear(inputs, outputs), nn.ReLU()])
        nn.init.zeros_(net[-2].bias)
    return net[:-1]


def new_cnn():
    net = nn.Sequential()
    for inputs, outputs in itertools.pairwise((1, 16, 32)):
        net.extend([nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs)])
        net.extend([nn.ReLU(), nn.MaxPool2d(2)])
    return net.extend([nn.Flatten(), nn.Linear(32 * 7 * 7, 64), nn.ReLU(), nn.Linear(64, 10)])


def train(rank, args, meeting):
    workload.tune(max(stopwatch.CORES // args.ranks, 1), args.seed)
    (images, labels), (held_out, truth) = load(args.folder, "train"), load(args.folder, "t10k")
    deviation, mean = torch.std_mean(images)
    for pixels in (images, held_out):
        pixels.sub_(mean).div_(deviation)
    net = model = new_cnn().to(memory_format=torch.channels_last) if args.cnn else new_mlp()
    if args.cnn:
        images, held_out = images.view(-1, *IMAGE), held_out.view(-1, *IMAGE)
    if args.ranks > 1:
        distributed.init_process_group(
            "gloo", f"file://{meeting}/store", rank=rank, world_size=args.ranks
        )
        model = nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True)
    optimizer = torch.optim.Adam(net.parameters(), RATE, fused=True)
    batches = [it for _ in range(args.epochs) for it in torch.randperm(len(images)).split(BATCH)]

    def step(number):
        mine = batches[number][rank :: args.ranks]
        optimizer.param_groups[0]["lr"] = RATE * (1 - number / len(batches))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images.index_select(0, mine)), labels[mine]).backward()
        optimizer.step()

    rate = BATCH * stopwatch.rate_of(step, range(len(batches)), workload.WARM_UP_STEPS)
    if args.ranks > 1:
        distributed.destroy_process_group()
    if rank == 0:
        with torch.no_grad():
            scores = torch.cat([net.eval()(part) for part in held_out.split(BATCH)])
        stopwatch.report(figure=rate, loss=nn.functional.cross_entropy(scores, truth).item())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path, help="with the IDX files, not compressed")
    for option, default in [("--ranks", 1), ("--epochs", 3), ("--seed", 0)]:
        parser.add_argument(option, type=int, default=default)
    parser.add_argument("--cnn", action="store_true")
    arguments = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    if arguments.ranks == 1:
        train(0, arguments, None)
    else:
        with tempfile.TemporaryDirectory() as place:
            torch.multiprocessing.start_processes(
                train, (arguments, place), arguments.ranks, start_method="fork"
            )
