"""The benchmark of a GPU against the same machine's CPU and against PyTorch, in one turn."""

import functools

import tables
from correctness import FEW_ROWS
from outcome import Skipped
from peers.click_log import CROSS_LAYERS, CROSS_RANK, FACTORS
from processes import warm_memory
from sides import clicks, paramux, peer
from works import ADAGRAD, TEXT, Work

OURS, ON_CPU = "paramux", "paramux --device cpu"
HOST_TABLE, DEVICE_TABLE = "PyTorch, table in host memory", "PyTorch, table on the device"
TARGETS = [(OURS, [ON_CPU], 5), (OURS, [HOST_TABLE], 2), (OURS, [DEVICE_TABLE], None)]
# By device: the hidden layers, the batch size and the rows.
SIZES = {
    "cuda": ((1024, 512, 256), 8192, clicks(400 * 8192, "--no-vw")),
    "test": ((48, 20), 256, FEW_ROWS),
}


def new_work(model, device):
    hidden, batch_size, rows = SIZES[device]
    layers = ",".join(map(str, hidden))
    job = f"--model {model} --hidden {layers} --dim {FACTORS} --buckets 0 {ADAGRAD}"
    job += f" --batch-size {batch_size} --epochs 1"
    words = [rows, "--hidden", *hidden, "--batch-size", batch_size]
    words += ["--device", "cuda" if device == "cuda" else "cpu"]
    if model == "dcn":
        job += f" --cross-layers {CROSS_LAYERS} --cross-rank {CROSS_RANK}"
        words += ["--dcn"]
    sides = {
        OURS: paramux(rows, TEXT, f"{job} --device {device}"),
        ON_CPU: paramux(rows, TEXT, f"{job} --device cpu"),
        HOST_TABLE: peer("torch_gpu.py", *words, "--host-table"),
        DEVICE_TABLE: peer("torch_gpu.py", *words),
    }
    return Work(f"{model} {layers}, batch {batch_size}", "rows/s", sides, TARGETS)


class Benchmark:
    """Each side is a check that it runs, and each target a check that it is met."""

    def __init__(self, device):
        self.device = device
        self.works = {model: new_work(model, device) for model in ("deepfm", "dcn")}
        self.turns = {(model, it): [] for model, work in self.works.items() for it in work.sides}

    def measure(self, model, side):
        *_, make_rows = SIZES[self.device]
        make_rows()
        warm_memory()
        turn = self.works[model].sides[side](0)
        self.turns[model, side].append(turn)
        return f"{tables.short(turn['figure'])} rows/s, held-out loss {turn['loss']:.4f}"

    def judge(self, model, other, target):
        if self.device != "cuda":
            raise Skipped("the target is for a GPU")
        ours, theirs = self.turns[model, OURS], self.turns[model, other]
        if not (ours and theirs):
            raise Skipped("a side has no figure")
        verdict = tables.verdict(ours, theirs, target)
        ratio = f"{tables.median(ours) / tables.median(theirs):.2f} times"
        assert verdict == "met", f"{ratio}; {verdict}"
        return ratio

    def checks(self):
        found = {}
        for model, work in self.works.items():
            for side in work.sides:
                found[f"benchmark, {model}, {side}"] = functools.partial(self.measure, model, side)
            for _, (other,), target in work.targets:
                if target:
                    name = f"benchmark, {model}, {target} times {other}"
                    found[name] = functools.partial(self.judge, model, other, target)
        return found

    def markdown(self):
        """A rehearsal's figures are held against no target."""
        measured = {}
        for model, work in self.works.items():
            sides = {side: self.turns[model, side] for side in work.sides}
            measured[model] = vars(work) | {"sides": sides, "skipped": None}
            if self.device != "cuda":
                measured[model]["targets"] = [(*pair, None) for *pair, _ in work.targets]
        return tables.markdown(measured)
