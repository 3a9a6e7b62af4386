"""What is compared, and the targets. docs/performance.md describes each work."""

import dataclasses

from peers.click_log import ACCUMULATOR, BATCH, FACTORS, RATE
from sides import ONLY_LOOPBACK, as_parquet, clicks, images, paramux, peer, traffic, zeromq

ALONE, MPIRUN = "paramux", "paramux, mpirun -n 2"


@dataclasses.dataclass
class Work:
    title: str
    unit: str
    sides: dict  # by name; see sides.py
    targets: list  # of (one of our sides, a peer, the ratio to reach)


def both_ways(*job):
    return {ALONE: paramux(*job), MPIRUN: paramux(*job, workers=2)}


def against(**ratios):
    return [(ours, name, ratio) for ours in (ALONE, MPIRUN) for name, ratio in ratios.items()]


TEXT = ("train.tsv", "eval.tsv")
ONE_PASS = (
    f"--batch-size {BATCH} --epochs 1 "
    f"--optimizer adagrad --lr {RATE} --initial-accumulator {ACCUMULATOR}"
)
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
WIDE = ["--hidden", 400, 400, 400]
BUILT_IN = both_ways(MEDIUM, TEXT, f"{DEEPFM} --hidden 64,32")
PARQUET = ("train.parquet", "eval.parquet"), f"{DEEPFM} --hidden 64,32"
TORCH_RPC = peer("torch_rpc.py", MEDIUM, "--threads", 1)


def rows_work(millions):
    return Work(
        f"Pull and push of 10,000 rows, table of {millions} M",
        "rows/s",
        {
            "Redis": peer("redis_rows.py", millions * 10**6, seeded=False),
            ALONE: traffic("rows", millions * 10**6, 10_000, 1),
        },
        [(ALONE, "Redis", 15)],
    )


def dense_work(megabytes):
    return Work(
        f"Dense push and pull, {megabytes} MB",
        "B/s",
        {"bare ZeroMQ": zeromq(megabytes), ALONE: traffic("dense", megabytes)},
        [(ALONE, "bare ZeroMQ", 0.8)],
    )


WORKS = {
    "deepfm": Work(
        "DeepFM 64,32",
        "rows/s",
        {
            "PyTorch": peer("torch_local.py", MEDIUM),
            "TensorFlow": peer("tensorflow_deepfm.py", MEDIUM),
            **BUILT_IN,
        },
        against(PyTorch=4, TensorFlow=2),
    ),
    "imported": Work(
        "DeepFM 64,32 from ONNX",
        "rows/s",
        {
            "built in": BUILT_IN[ALONE],
            "imported": paramux(MEDIUM, TEXT, ONE_PASS, model="deepfm.onnx"),
        },
        [("imported", "built in", 0.8)],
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
            ("one row group", "TSV", 0.8),
            ("eight row groups", "TSV", 0.8),
            ("eight, mpirun -n 2", "TSV, mpirun -n 2", 0.8),
        ],
    ),
    "server": Work(
        "DeepFM 64,32, server over TCP",
        "rows/s",
        {
            "PyTorch RPC": TORCH_RPC,
            "TensorFlow PS": peer(
                "tensorflow_deepfm.py", MEDIUM, "--server", launcher=ONLY_LOOPBACK
            ),
            ALONE: paramux(MEDIUM, TEXT, f"{DEEPFM} --hidden 64,32", server=True),
        },
        [(ALONE, "PyTorch RPC", 3), (ALONE, "TensorFlow PS", 3)],
    ),
    "embedding": Work(
        "PyTorch DeepFM, table over TCP",
        "rows/s",
        {
            "PyTorch RPC": TORCH_RPC,
            "paramux.torch": peer("torch_paramux.py", MEDIUM, "--threads", 1, server=True),
        },
        [("paramux.torch", "PyTorch RPC", 1.3)],
    ),
    "wide": Work(
        "DeepFM 400,400,400",
        "rows/s",
        {
            "products": peer("products.py", SHORT, *WIDE),
            "PyTorch": peer("torch_local.py", SHORT, *WIDE),
            "TensorFlow": peer("tensorflow_deepfm.py", SHORT, *WIDE),
            **both_ways(SHORT, TEXT, f"{DEEPFM} --hidden 400,400,400"),
        },
        against(products=0.8, PyTorch=1, TensorFlow=1),
    ),
    "ftrl": Work(
        "Logistic regression, FTRL",
        "rows/s",
        {"Vowpal Wabbit": peer("wabbit.py", LONG, seeded=False), **both_ways(LONG, TEXT, FTRL)},
        against(**{"Vowpal Wabbit": 7}),
    ),
    "mlp": Work(
        "Fashion-MNIST MLP",
        "rows/s",
        {
            "PyTorch": peer("torch_images.py", images),
            "PyTorch DDP": peer("torch_images.py", images, "--ranks", 2),
            **both_ways(images, PICTURES, MLP),
        },
        [(ALONE, "PyTorch", 1.5), (MPIRUN, "PyTorch DDP", 2.5)],
    ),
    "cnn": Work(
        "Fashion-MNIST CNN from ONNX",
        "rows/s",
        {
            "PyTorch": peer("torch_images.py", images, "--cnn", "--epochs", 1),
            MPIRUN: paramux(images, PICTURES, f"--epochs 1 {ADAM}", workers=2, model="cnn.onnx"),
        },
        [(MPIRUN, "PyTorch", 1)],
    ),
    **{f"rows-{millions}": rows_work(millions) for millions in (1, 10)},
    **{f"dense-{megabytes}": dense_work(megabytes) for megabytes in (1, 16, 256)},
    "clients": Work(
        "Many clients on one server",
        "rows/s",
        {f"paramux, {n} clients": traffic("rows", 10**6, 10_000, n) for n in (2, 64)},
        [("paramux, 64 clients", "paramux, 2 clients", 0.8)],
    ),
    "latency": Work(
        "p99 of a pull of 100 rows",
        "ms",
        {"paramux, idle": traffic("latency", 0), "paramux, beside 64 MB": traffic("latency", 64)},
        [],
    ),
}
