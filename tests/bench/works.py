"""What is compared, and the targets. docs/performance.md describes each work."""

import dataclasses
import itertools
import pathlib
from collections.abc import Callable

from peers.click_log import (
    ACCUMULATOR,
    BATCH,
    DIMS,
    EXPERTS,
    FACTORS,
    FIELDS,
    HIDDEN,
    LOW_ACCUMULATOR,
    MAX_LENGTH,
    NUMBERS,
    RATE,
    TEMPERATURE,
)
from sides import (  # first, as it puts tests/e2e on the path
    LOOPBACK,
    ONLY_LOOPBACK,
    RELEASE,
    RELEASE_BIN,
    Setup,
    as_parquet,
    clicks,
    events,
    fma_peak,
    images,
    paramux,
    peer,
    traffic,
    zeromq,
)

# isort: split
from hosts import may_unshare

ALONE, MPIRUN = "paramux", "paramux, mpirun -n 2"


@dataclasses.dataclass
class Work:
    title: str
    unit: str
    sides: dict  # by name; see sides.py
    targets: list  # of (one of our sides, the sides whose fastest it is set against, the ratio)
    row_flops: int = 0  # of the f32 matrix products that train on one row
    obstacle: Callable = lambda: None  # returns why the work cannot be measured here, if so


def without_bf16():
    if "avx512_bf16" not in pathlib.Path("/proc/cpuinfo").read_text().split():
        return "this CPU has no avx512_bf16"


def without_links():
    if not may_unshare():
        return "no right to make network namespaces"
    if not all((RELEASE_BIN / f"paramux-{it}").exists() for it in ("worker", "server")):
        return f"release {RELEASE} could not be built from the git history"


def deepfm_flops(*hidden):
    """Each layer has three products: its output, and the gradients of its weights and its input."""
    widths = [FIELDS * FACTORS + NUMBERS, *hidden, 1]
    return sum(3 * 2 * inputs * outputs for inputs, outputs in itertools.pairwise(widths))


def both_ways(*job):
    return {ALONE: paramux(*job), MPIRUN: paramux(*job, workers=2)}


def tuned_peers(*words):
    """DeepFM in one process, in each way that runs at either precision."""
    return {
        "PyTorch, compiled": peer("torch_compiled.py", *words),
        "PyTorch, FBGEMM": peer("torch_compiled.py", *words, "--fbgemm"),
        "TensorFlow": peer("tensorflow_deepfm.py", *words),
    }


TEXT = ("train.tsv", "eval.tsv")
ADAGRAD = f"--optimizer adagrad --lr {RATE} --initial-accumulator {ACCUMULATOR}"
ONE_PASS = f"--batch-size {BATCH} --epochs 1 {ADAGRAD}"
DEEPFM = f"--model deepfm --dim {FACTORS} --buckets 0 {ONE_PASS}"
# Vowpal Wabbit's alpha of 0.05 and beta of 1, for gradients that are means over a batch.
FTRL = (
    "--model lr --buckets 0 --batch-size 4096 --epochs 1 "
    f"--optimizer ftrl --lr 0.05 --initial-accumulator {4096**-2}"
)
PICTURES = ("train-images-idx3-ubyte", "t10k-images-idx3-ubyte")
ADAM = "--batch-size 128 --optimizer adam --decay linear"
MLP = f"--model mlp --hidden 256,128 --epochs 3 {ADAM}"
SHORT, MEDIUM, LONG = clicks(100 * BATCH), clicks(500 * BATCH), clicks(1500 * BATCH)
NARROW, WIDE = (64, 32), (400, 400, 400)
SMALL_MODEL, WIDE_MODEL = (f"{DEEPFM} --hidden {','.join(map(str, it))}" for it in (NARROW, WIDE))
BUILT_IN = both_ways(MEDIUM, TEXT, SMALL_MODEL)
PLAIN_SERVER = paramux(MEDIUM, TEXT, SMALL_MODEL, server=LOOPBACK)
OUR_MLP = both_ways(images, PICTURES, MLP)
HISTORY = f"--sequence history --share item+history --max-length {MAX_LENGTH}"
PARQUET = ("train.parquet", "eval.parquet"), SMALL_MODEL


def f32_peers(rows, hidden):
    words = [rows, "--hidden", *hidden]
    return {"PyTorch": peer("torch_local.py", *words), **tuned_peers(*words)}


SMALL_PEERS, WIDE_PEERS = f32_peers(MEDIUM, NARROW), f32_peers(SHORT, WIDE)
BF16_PEERS = tuned_peers(SHORT, "--hidden", *WIDE, "--bf16")


def link_work(gigabits, flags=""):
    link, ours = f"{gigabits}gbit", f"{ALONE} {flags}".strip()
    return Work(
        f"DeepFM 64,32, server on a {gigabits} Gbit/s link",
        "rows/s",
        {
            RELEASE: paramux(MEDIUM, TEXT, SMALL_MODEL, server=Setup(RELEASE_BIN, link=link)),
            ours: paramux(MEDIUM, TEXT, f"{SMALL_MODEL} {flags}", server=Setup(link=link)),
        },
        [(ours, [RELEASE], 1.8)],
        obstacle=without_links,
    )


def recommender_work(model, title, flags):
    rows = events(model, 200 * BATCH)
    net = f"--model {model} --dim {DIMS[model]} --hidden {','.join(map(str, HIDDEN))} --buckets 0"
    ways = {"PyTorch": "eager", "PyTorch, compiled": "compiled", "PyTorch, FBGEMM": "fbgemm"}
    peers = {name: peer("torch_recommenders.py", model, rows, way) for name, way in ways.items()}
    ours = paramux(rows, TEXT, f"{net} {flags} {ONE_PASS} --initial-accumulator {LOW_ACCUMULATOR}")
    return Work(title, "rows/s", peers | {ALONE: ours}, [(ALONE, [*peers], 2)])


def rows_work(millions):
    return Work(
        f"Pull and push of 10,000 rows, table of {millions} M",
        "rows/s",
        {
            "Redis": peer("redis_rows.py", millions * 10**6, seeded=False),
            ALONE: traffic("rows", millions * 10**6, 10_000, 1),
        },
        [(ALONE, ["Redis"], 15)],
    )


def dense_work(megabytes, target):
    return Work(
        f"Dense push and pull, {megabytes} MB",
        "B/s",
        {"bare ZeroMQ": zeromq(megabytes), ALONE: traffic("dense", megabytes)},
        [(ALONE, ["bare ZeroMQ"], target)],
    )


HEADLINE = {
    "ftrl": Work(
        "Logistic regression, FTRL",
        "rows/s",
        {"Vowpal Wabbit": peer("wabbit.py", LONG, seeded=False), **both_ways(LONG, TEXT, FTRL)},
        [(ALONE, ["Vowpal Wabbit"], 6.5), (MPIRUN, ["Vowpal Wabbit"], 5)],
    ),
    "deepfm": Work(
        "DeepFM 64,32",
        "rows/s",
        SMALL_PEERS | BUILT_IN,
        [(ALONE, [*SMALL_PEERS], 2.3), (MPIRUN, [*SMALL_PEERS], 1.8)],
        row_flops=deepfm_flops(*NARROW),
    ),
    "server": Work(
        "DeepFM 64,32, server over TCP",
        "rows/s",
        {
            "TensorFlow PS": peer(
                "tensorflow_deepfm.py", MEDIUM, "--server", launcher=ONLY_LOOPBACK
            ),
            ALONE: PLAIN_SERVER,
        },
        [(ALONE, ["TensorFlow PS"], 2.8)],
    ),
    "encrypted": Work(
        "DeepFM 64,32, server over TCP, encrypted",
        "rows/s",
        {
            "plain": PLAIN_SERVER,
            "encrypted": paramux(MEDIUM, TEXT, SMALL_MODEL, server=Setup(flags=("--encrypt",))),
        },
        [("encrypted", ["plain"], 0.7)],
    ),
    "link-10": link_work(10),
    "link-1": link_work(1, "--wire bf16"),
    "wide-f32": Work(
        "DeepFM 400,400,400 in f32",
        "rows/s",
        WIDE_PEERS | {ALONE: paramux(SHORT, TEXT, WIDE_MODEL)},
        [(ALONE, [*WIDE_PEERS], 1.2)],
        row_flops=deepfm_flops(*WIDE),
    ),
    "wide-bf16": Work(
        "DeepFM 400,400,400 in bf16",
        "rows/s",
        BF16_PEERS | {ALONE: paramux(SHORT, TEXT, f"{WIDE_MODEL} --precision bf16")},
        [(ALONE, [*BF16_PEERS], 1.2)],
        obstacle=without_bf16,
    ),
    "ranks": Work("Fashion-MNIST MLP under mpirun", "rows/s", OUR_MLP, [(MPIRUN, [ALONE], 0.9)]),
    "dense-16": dense_work(16, 0.65),
    "peak": Work("Multiply-adds in f32", "FLOP/s", {"FMA peak": fma_peak}, []),
}

WORKS = HEADLINE | {
    "imported": Work(
        "DeepFM 64,32 from ONNX",
        "rows/s",
        {
            "built in": BUILT_IN[ALONE],
            "imported": paramux(MEDIUM, TEXT, ONE_PASS, model="deepfm.onnx"),
        },
        [("imported", ["built in"], 0.8)],
    ),
    "parquet": Work(
        "DeepFM 64,32 from Parquet",
        "rows/s",
        {
            "TSV": BUILT_IN[ALONE],
            "TSV, mpirun -n 2": BUILT_IN[MPIRUN],
            "one row group": paramux(as_parquet(MEDIUM, 2**20), *PARQUET),
            "eight row groups": paramux(as_parquet(MEDIUM, 2**16), *PARQUET),
            "eight, mpirun -n 2": paramux(as_parquet(MEDIUM, 2**16), *PARQUET, workers=2),
        },
        [
            ("one row group", ["TSV"], 0.8),
            ("eight row groups", ["TSV"], 0.8),
            ("eight, mpirun -n 2", ["TSV, mpirun -n 2"], 0.8),
        ],
    ),
    "embedding": Work(
        "PyTorch DeepFM, table over TCP",
        "rows/s",
        {
            "PyTorch RPC": peer("torch_rpc.py", MEDIUM, "--threads", 1),
            "paramux.torch": peer("torch_paramux.py", MEDIUM, "--threads", 1, server=True),
        },
        [("paramux.torch", ["PyTorch RPC"], 1.3)],
    ),
    "din": recommender_work("din", "DIN", HISTORY),
    "mmoe": recommender_work("mmoe", "MMoE", f"--labels click,sale --experts {EXPERTS}"),
    "two-tower": recommender_work(
        "two-tower",
        "Two towers",
        f"{HISTORY} --item item,category,brand --temperature {TEMPERATURE}",
    ),
    "mlp": Work(
        "Fashion-MNIST MLP",
        "rows/s",
        {
            "PyTorch": peer("torch_images.py", images),
            "PyTorch DDP": peer("torch_images.py", images, "--ranks", 2),
            **OUR_MLP,
        },
        [(ALONE, ["PyTorch"], 1.5), (MPIRUN, ["PyTorch DDP"], 2.5)],
    ),
    "cnn": Work(
        "Fashion-MNIST CNN from ONNX",
        "rows/s",
        {
            "PyTorch": peer("torch_images.py", images, "--cnn", "--epochs", 1),
            MPIRUN: paramux(images, PICTURES, f"--epochs 1 {ADAM}", workers=2, model="cnn.onnx"),
        },
        [(MPIRUN, ["PyTorch"], 1)],
    ),
    **{f"rows-{millions}": rows_work(millions) for millions in (1, 10)},
    **{f"dense-{megabytes}": dense_work(megabytes, 0.8) for megabytes in (1, 256)},
    "clients": Work(
        "Many clients on one server",
        "rows/s",
        {f"paramux, {n} clients": traffic("rows", 10**6, 10_000, n) for n in (2, 64)},
        [("paramux, 64 clients", ["paramux, 2 clients"], 0.8)],
    ),
    "latency": Work(
        "p99 of a pull of 100 rows",
        "ms",
        {"paramux, idle": traffic("latency", 0), "paramux, beside 64 MB": traffic("latency", 64)},
        [],
    ),
}
