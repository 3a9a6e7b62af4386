"""paramux.torch against PyTorch's own embeddings."""

import json
import os
import pathlib
import sys

import pytest
import torch
import twins
from harness import ROOT, last_words, run, write
from pairs import IDS, assert_outputs_follow, assert_same_rows, pair

import paramux
import paramux.torch

TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
CASES = [{}, {"twice": True}, {"twice": True, "prefetch": True}]


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    paths = [str(ROOT / "tests/bench/peers"), *filter(None, [os.environ.get("PYTHONPATH")])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))


def torchrun(*words, **options):
    two = ["--nproc-per-node", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    launcher = ["env", "GLOO_SOCKET_IFNAME=lo", *TORCHRUN, *two, "--local-addr", "127.0.0.1"]
    return run([*launcher, *words], **options)


def assert_close(gaps):
    print(gaps)
    assert gaps["moved"] > 0.02
    assert max(gaps["loss"], gaps["dense"], gaps["rows"]) <= 1e-5


def assert_ranks_close(count):
    for rank in range(2):
        found = json.loads(pathlib.Path(f"gaps-{rank}.json").read_text())
        assert len(found) == count
        for gaps in found:
            assert_close(gaps)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_deepfm_matches_a_sparse_embedding_over_50_steps(case):
    assert_close(twins.compare(**case))


def test_deepfm_matches_on_two_ranks_with_embedded_and_with_named_servers(serve):
    cases = [*CASES, {"prefetch": True, "servers": [serve().endpoint, serve().endpoint]}]
    torchrun(twins.__file__, json.dumps(cases))
    assert_ranks_close(len(cases))


def test_ranks_on_two_hosts_find_each_others_servers(network, start):
    """On its own host the master's name is loopback, as Debian sets it up."""
    ranks = []
    for rank, host in enumerate(network.hosts[:2]):
        master = network.hosts[0].address if rank else "127.0.1.1"
        place = [f"RANK={rank}", "WORLD_SIZE=2", f"MASTER_ADDR={master}", "MASTER_PORT=29500"]
        script = [sys.executable, twins.__file__, "[{}]"]
        ranks.append(start([*host.on, *place, "GLOO_SOCKET_IFNAME=eth0", *script]))
    for process in ranks:
        last_words(process, 0)
    assert_ranks_close(1)


RANKS_SCRIPT = """
import time, torch, torch.distributed as dist, paramux.torch
dist.init_process_group("gloo")
rank, ids = dist.get_rank(), torch.tensor([1])
torch.manual_seed(rank)

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.always = paramux.torch.Embedding(1, optimizer="sgd", init=0)
        self.rarely = paramux.torch.Embedding(1, optimizer="sgd", init=0)
    def forward(self):
        return (self.always(ids) + (4 * self.rarely(ids) if rank else 0)).sum()

model = Model()
optimizer = torch.optim.SGD(model.parameters(), lr=1)
wrapped = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
wrapped().backward()
optimizer.step()
model.eval()
assert (model.always(ids), model.rarely(ids)) == (-1, -2)
model.rarely.save("saved")
model.always.load("saved")
try:
    model.always.load("nowhere")
except paramux.InputError:
    dist.destroy_process_group()
    time.sleep(2 * rank)  # the other rank is then at its exit, with half of the table
    print(model.always(torch.arange(100)).sum().item())
"""


def test_ranks_may_skip_a_module_save_load_and_end_at_different_times():
    printed = torchrun(write("ranks.py", [RANKS_SCRIPT])).stdout
    assert printed.count("-2.0") == 2


def test_a_rank_that_fails_ends_the_job():
    script = RANKS_SCRIPT.replace("wrapped().backward()", "1 / rank; wrapped().backward()")
    assert "ZeroDivisionError" in torchrun(write("ranks.py", [script]), status=1).stderr


def test_ranks_that_have_not_met_are_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(paramux.InputError, match="init_process_group"):
        paramux.torch.connect()


def accumulate(module, optimizer):
    module(IDS).square().sum().backward()
    module(IDS + 1).sum().backward()
    optimizer.step()


def discard(module, optimizer):
    for set_to_none in (True, False):
        module(IDS + 2).sum().backward()
        optimizer.zero_grad(set_to_none)
        optimizer.step()
        accumulate(module, optimizer)
        optimizer.zero_grad()


def in_closure(module, optimizer):
    optimizer.step(lambda: module(IDS).square().sum().backward())


def scheduled(module, optimizer):
    accumulate(module, optimizer)
    torch.optim.lr_scheduler.ConstantLR(optimizer, 0.5)


def scaled(module, optimizer):
    scaler = torch.amp.GradScaler("cpu")
    for factor in (1, 1e38, 1):  # the second step overflows
        optimizer.zero_grad()
        scaler.scale(module(IDS).square().sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()


def mispredicted(module, optimizer):
    for ids in (IDS, IDS + 1, IDS) if hasattr(module, "prefetch") else ():
        module.prefetch(ids)
    accumulate(module, optimizer)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("loop", [accumulate, discard, in_closure, scheduled, scaled, mispredicted])
def test_ordinary_training_loops_have_the_same_effect(loop, fused):
    modules = pair()
    first = modules[0].weight.detach().clone()
    for module in modules:
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1, fused=fused)
        for _ in range(3):
            optimizer.zero_grad()
            loop(module, optimizer)
    assert not torch.allclose(modules[0].weight, first)
    assert_same_rows(*modules)


@pytest.mark.parametrize(
    ("kind", "arguments", "inputs"),
    [
        ("Embedding", {"padding_idx": 2}, [IDS.int()]),
        ("Embedding", {}, [torch.tensor(3)]),
        ("Embedding", {}, [IDS[:0]]),
        ("Embedding", {}, [IDS.T]),
        ("EmbeddingBag", {"padding_idx": 2}, [IDS]),
        ("EmbeddingBag", {"mode": "max"}, [IDS.flatten(), torch.tensor([0, 0, 4])]),
        ("EmbeddingBag", {"include_last_offset": True}, [IDS[0], torch.tensor([0, 1, 3])]),
        ("EmbeddingBag", {"mode": "sum"}, [IDS, None, IDS / 4]),
    ],
)
def test_modules_take_the_arguments_of_pytorchs_with_its_default_adagrad(kind, arguments, inputs):
    modules = pair(kind, "adagrad", **arguments)
    optimizer = torch.optim.Adagrad([it for module in modules for it in module.parameters()])
    for _ in range(3):
        outputs = [module(*inputs) for module in modules]
        torch.testing.assert_close(*outputs)
        optimizer.zero_grad()
        sum(output.sin().sum() for output in outputs).backward()
        optimizer.step()
    assert_same_rows(*modules)


def test_evaluation_creates_no_rows_and_reads_unknown_ids_as_zeros():
    module = paramux.torch.Embedding(2, lr=0.5)
    optimizer = torch.optim.SGD(module.parameters(), lr=0)
    first = module(torch.tensor([-5])).detach()
    module(torch.tensor([-5])).sum().backward()
    module.prefetch(torch.tensor([-5, 6]))
    optimizer.step()
    rows = module.eval()(torch.tensor([-5, 6]))
    torch.testing.assert_close(rows, torch.cat([first - 0.5, torch.zeros(1, 2)]))
    assert not rows.requires_grad
    optimizer.step()
    assert module.table.count() == 1


def test_prefetching_makes_one_round_trip_a_step(serve):
    server = serve()
    with paramux.torch.connect(server.endpoint) as client:
        module = paramux.torch.Embedding(2, servers=client)
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        counts = []
        for steps in (1, 10):
            for _ in range(steps):
                module(IDS).sum().backward()
                module.prefetch(IDS.clone())
                optimizer.step()
            module._pushed.wait()
            counts.append(server.status()["requests"])
        assert counts[1] - counts[0] == 10 + 2  # asking for the status takes two


def test_seeds_and_dtypes_follow_pytorch():
    def rows(seed):
        torch.manual_seed(seed)
        return paramux.torch.Embedding(4).bfloat16()(IDS)

    assert rows(1).dtype == torch.bfloat16
    assert torch.equal(rows(1), rows(1))
    assert not torch.equal(rows(1), rows(2))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_outputs_follow_the_device_of_the_ids():
    assert_outputs_follow("cuda")


def test_forked_loader_workers_do_no_harm():
    modules = pair()
    loader = torch.utils.data.DataLoader(IDS.repeat(4, 1), 2, num_workers=2)
    for module in modules:
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        for ids in (ids for _ in range(2) for ids in loader):
            optimizer.zero_grad()
            module(ids).square().sum().backward()
            optimizer.step()
    with pytest.raises(paramux.InputError, match="before a fork"):
        next(
            iter(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda _: module(IDS)))
        )
    assert_same_rows(*modules)


def test_mistakes_are_named(serve):
    module = paramux.torch.Embedding(2)
    with pytest.raises(paramux.InputError, match="int64 tensor, not torch.float32"):
        module(IDS.float())
    (module(IDS).sum() * torch.nan).backward()
    with pytest.raises(paramux.InputError, match="NaN"):
        torch.optim.SGD(module.parameters()).step()
    assert module.table.count() == 0

    module(IDS).sum().backward()
    server = serve()
    orphan = paramux.torch.Embedding(2, servers=server.endpoint)
    orphan(IDS).sum().backward()
    optimizer = torch.optim.SGD(module.parameters())
    with pytest.warns(UserWarning, match="not being trained"):
        [optimizer.step() for _ in range(100)]
    server.kill()
    with pytest.raises(paramux.Unreachable, match=server.endpoint):
        orphan(IDS)
