"""The ways to measure one side once. Each function here returns a function of the seed, which
returns the side's `figure`, its `peak_bytes`, and after training its held-out `loss`."""

import contextlib
import dataclasses
import gzip
import json
import os
import pathlib
import sys

from processes import peaks, start, watch  # first, as it puts tests/e2e on the path

# isort: split
from harness import BIN, ROOT, SERVER, WORKER, Server, command, summary
from hosts import Network

PEERS = ROOT / "tests/bench/peers"
SCRATCH = pathlib.Path(os.environ.get("PARAMUX_BENCH", ROOT / "build/bench"))
FASHION = pathlib.Path("/usr/share/datasets/fashion-mnist")
RELEASE = "f786cb6"  # scripts/bench.sh builds it
RELEASE_BIN = SCRATCH / f"release-{RELEASE}/build/bin"

# glibc's allocator, set never to return memory. The peers gain up to half by it.
TUNED_ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MALLOC_TOP_PAD_": "268435456",
    "MALLOC_ARENA_MAX": "1",
}
# torch.compile keeps its work between runs, and starts no processes that would take cores and
# memory from the training: neither a pool of compilers nor probes of the instruction set.
COMPILER = {
    "TORCHINDUCTOR_CACHE_DIR": str(SCRATCH / "compiled"),
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "TORCHINDUCTOR_VEC_ISA_OK": "1",
}
ONLY_LOOPBACK = ["unshare", "--net", *["--map-root-user"] * (os.geteuid() != 0)]
ONLY_LOOPBACK += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def data(name, make):
    """A function that returns the folder of some data, and makes it the first time."""

    def folder():
        whole, part = SCRATCH / name, SCRATCH / f"{name}.part"
        if not whole.exists():
            print(f"making {whole}", file=sys.stderr)
            part.mkdir(parents=True, exist_ok=True)
            make(part)
            part.rename(whole)
        return whole

    return folder


def clicks(rows, *flags):
    script = [sys.executable, PEERS / "click_log.py"]
    return data(
        f"clicks-{rows}{''.join(flags)}", lambda folder: watch([*script, folder, rows, *flags])
    )


def events(model, rows):
    script = [sys.executable, "-B", PEERS / "event_log.py", model]
    return data(f"{model}-{rows}", lambda folder: watch([*script, folder, rows]))


def as_parquet(text, group_rows):
    """The folder of the same click rows as Parquet."""

    def convert(folder):
        for stem in ("train", "eval"):
            script = [sys.executable, PEERS / "to_parquet.py"]
            watch([*script, text() / f"{stem}.tsv", folder / f"{stem}.parquet", group_rows])

    return lambda: data(f"{text().name}-parquet-{group_rows}", convert)()


def unpack_images(folder):
    for packed in FASHION.glob("*.gz"):
        (folder / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))


images = data("fashion-mnist", unpack_images)
models = data(
    "models", lambda folder: watch([sys.executable, "-B", PEERS / "export_onnx.py", folder])
)


def cached(path):
    """Reads a file, so that it is in the page cache as the peers' arrays are in memory."""
    with path.open("rb") as file:
        while file.read(1 << 20):
            pass
    return path


def printed(words, environment=None):
    output, peak = watch(words, environment)
    return json.loads(output.splitlines()[-1]) | {"peak_bytes": peak}


@dataclasses.dataclass(frozen=True)
class Setup:
    """Which build of paramux runs, and how its stand-alone server is reached."""

    programs: pathlib.Path = BIN
    flags: tuple = ()  # for both the server and the worker
    link: str = ""  # a rate such as 1gbit, between a host for each; by default they share loopback

    def of_build(self, words):
        ours = {str(path): self.programs / path.name for path in (SERVER, WORKER)}
        return [ours.get(str(word), word) for word in words]


LOOPBACK = Setup()


def with_server(measure, setup=LOOPBACK):
    """Calls measure(endpoint, the words that start a program on the client's host) with a fresh
    paramux-server, whose memory counts too."""
    with contextlib.ExitStack() as stack:
        flags, on_client, on_server = setup.flags, [], []
        if setup.link:
            network = stack.enter_context(Network(2))
            network.shape(setup.link)
            on_client, on_server = (host.on for host in network.hosts)
            flags += ("--listen", f"{network.hosts[1].address}:0")
        server = Server(lambda words: start(setup.of_build(words)), *flags, on=on_server)
        stack.callback(server.kill)
        found = measure(server.endpoint, on_client)
        return found | {"peak_bytes": found["peak_bytes"] + sum(peaks(server.process.pid).values())}


def paramux(folder, files, flags, workers=0, server=None, model=None):
    """`server` is a Setup, or None for servers inside the workers."""

    def train(seed, endpoint=None, on=()):
        job = ["--model", models() / model] if model else []
        job += ["--data", cached(folder() / files[0]), "--eval", folder() / files[1]]
        job += [*flags.split(), "--seed", seed, "--out", "run", "--overwrite"]
        words = command("train", *job, workers=workers)
        if server:
            words = [*on, *server.of_build(words), "--servers", endpoint, *server.flags]
        _, peak = watch(words)
        result = summary()
        rate = result["rows_trained"] / result["train_seconds"]
        return result["eval"] | {"figure": rate, "peak_bytes": peak}

    if server:
        return lambda seed: with_server(lambda *where: train(seed, *where), server)
    return train


def package_environment():
    """The variables with which Python finds the package paramux, and it the build's library."""
    library = BIN / "../lib/libparamux.so.1"
    return {"PARAMUX_LIBRARY": str(library), "PYTHONPATH": str(ROOT / "python")}


def peer(script, *words, seeded=True, launcher=(), server=False):
    """A script in peers/. A word that is a function stands for what it returns."""

    def measure(seed, endpoint=""):
        given = [word() if callable(word) else word for word in words] + ["--seed", seed] * seeded
        environment = TUNED_ALLOCATOR | COMPILER | package_environment()
        environment["PARAMUX_SERVER"] = endpoint
        return printed([*launcher, sys.executable, "-B", PEERS / script, *given], environment)

    if server:
        return lambda seed: with_server(lambda endpoint, _: measure(seed, endpoint))
    return measure


def traffic(*words):
    program = [BIN / "paramux-bench-traffic", *words]
    return lambda _: with_server(
        lambda endpoint, _: printed(program, TUNED_ALLOCATOR | {"PARAMUX_SERVER": endpoint})
    )


def zeromq(megabytes):
    return lambda _: printed([BIN / "paramux-bench-zeromq", megabytes], TUNED_ALLOCATOR)


def fma_peak(_):
    return printed([BIN / "paramux-bench-fma-peak"])
