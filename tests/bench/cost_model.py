"""The measurements and the model of docs/scale.md.
Run it as root: python3 tests/bench/cost_model.py costs|links|projection TRAIN

costs       what a step costs a server, for 1 to 32 workers and 1 to 8 servers
links       the model against shaped links
projection  what one request and one worker's step cost, and from those the step of a large job

TRAIN is in Criteo's format, with at least 500,000 rows. Each server has a network namespace of its
own, and so has each worker up to eight."""

import collections
import contextlib
import itertools
import json
import os
import pathlib
import re
import sys
import tempfile

from processes import start  # first, as it puts tests/e2e on the path

# isort: split
from harness import BIN, LAUNCH, SERVER, Server, loops, run, write
from hosts import Network
from tables import short, table

HOSTS, BATCH, WIDTHS = 8, 1024, (26 * 16 + 13, 64, 32, 1)
DENSE_WEIGHTS = sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(WIDTHS))
JOB = ["--model", "deepfm", "--hidden", "64,32", "--buckets", 0, "--threads", 1, "--no-encrypt"]
STEP_IDS = 10_000  # about as many as a batch has distinct ones
SHAPED_BITS, PROJECTED_BITS, PROJECTED_THREADS = 250e6, 10e9, 8
ENCRYPTION = {"Plain": "--no-encrypt", "Encrypted": "--encrypt"}
# The servers share the cores with everything else. This keeps their timings free of others' turns.
UNINTERRUPTED = ["chrt", "--fifo", 1]


Counters = collections.namedtuple("Counters", "bytes_in bytes_out requests io_seconds")


def counters(server, encryption):
    folder = pathlib.Path(f"/proc/{server.process.pid}")
    device = re.search(r"eth0:(.*)", (folder / "net/dev").read_text())[1].split()
    threads = [it for it in folder.glob("task/*") if "pool" not in (it / "comm").read_text()]
    io_ns = sum(int((it / "schedstat").read_text().split()[0]) for it in threads)
    status = run([*server.on, SERVER, "status", server.endpoint, "--json", encryption])
    return int(device[0]), int(device[8]), json.loads(status.stdout)["requests"], io_ns / 1e9


def logged_seconds(log, part):
    return float(re.search(rf"^ +{part} +([\d.]+) s", log, re.MULTILINE)[1])


class Cluster:
    def __init__(self, network, data, launcher):
        self.network, self.data, self.launcher = network, data, launcher

    def serve(self, n_servers, encryption, client):
        """Runs client(endpoints) on fresh servers, and returns how their counters rose in all."""
        with contextlib.ExitStack() as stack:
            servers = []
            for host in self.network.hosts[HOSTS : HOSTS + n_servers]:
                flags = ["--listen", f"{host.address}:0", "--threads", 1, encryption]
                servers.append(Server(start, *flags, on=[*host.on, *self.launcher]))
                stack.callback(servers[-1].kill)
            before = [counters(server, encryption) for server in servers]
            client(",".join(server.endpoint for server in servers))
            after = [counters(server, encryption) for server in servers]
        return Counters(
            *(sum(b[i] - a[i] for a, b in zip(before, after, strict=True)) for i in range(4))
        )

    def request_costs(self, n_rows, encryption):
        """The bytes of a push and pull of so many rows, and the seconds of the server's I/O
        threads. There is one client, so no other process competes for the cores and caches."""
        traffic = [BIN / "paramux-bench-traffic", "rows", 10 * n_rows, n_rows, 1]
        encrypts = "true" if encryption == "--encrypt" else "false"
        on = [*self.network.on, f"PARAMUX_CONNECTION=encrypt={encrypts}"]
        risen = self.serve(1, encryption, lambda it: run([*on, f"PARAMUX_SERVER={it}", *traffic]))
        size = (risen.bytes_in + risen.bytes_out) / risen.requests
        return size, risen.io_seconds / risen.requests

    def train(self, n_workers, n_servers, n_steps, epochs):
        """Returns how the servers' counters rose in all, and the first worker's log."""
        with open(self.data) as rows, open("rows.tsv", "w") as file:
            file.writelines(itertools.islice(rows, n_steps * n_workers * BATCH))
        write("hosts", [host.name for host in self.network.hosts[: min(n_workers, HOSTS)]])
        job = ["train", "--data", "rows.tsv", *JOB, "--batch-size", n_workers * BATCH]
        job += ["--epochs", epochs, "--out", "run", "--overwrite"]
        place = ["--hostfile", "hosts", "--workers", n_workers, "--restarts", 0]
        launch = [*self.network.on, *LAUNCH, *place, "--logs", "logs", "--", *job]
        run(["rm", "-rf", "logs", "run"])
        risen = self.serve(n_servers, "--no-encrypt", lambda it: run([*launch, "--servers", it]))
        return risen, pathlib.Path("logs/worker-0.log").read_text()

    def step_costs(self, n_workers, n_servers, n_steps):
        """The counters for one step of one server, and the log of one epoch. A second epoch adds
        steps and nothing else, so the difference leaves out starting and saving."""
        (once, log), (twice, _) = (self.train(n_workers, n_servers, n_steps, it) for it in (1, 2))
        each = ((b - a) / n_steps / n_servers for a, b in zip(once, twice, strict=True))
        return Counters(*each), log

    def step_seconds(self, n_workers, n_servers, n_steps=10):
        self.train(n_workers, n_servers, n_steps, epochs=2)
        first, second = (loop["train_seconds"] for loop in loops())
        return (second - first) / n_steps


def transfer_seconds(workers, servers, step_bytes, link_bits):
    return max(workers / servers, 1) * 8 * step_bytes / link_bits


def exchange_seconds(workers, link_bits):
    """Each worker sends its share of the dense gradients to the others, and then the new weights of
    its own slice. It receives as much at the same time."""
    return 8 * 2 * 4 * DENSE_WEIGHTS * (workers - 1) / workers / link_bits


def show_costs(cluster, n_steps=10):
    rows = []
    for workers, servers in [(1, 1), (2, 1), (8, 1), (32, 1), (8, 2), (8, 8), (32, 8)]:
        step, log = cluster.step_costs(workers, servers, n_steps)
        shard_ms = 1e3 * logged_seconds(log, "server") / n_steps
        cells = [step.bytes_in / 1e6, step.bytes_out / 1e6, step.requests, shard_ms]
        rows.append([str(workers), str(servers), *(f"{it:.3g}" for it in cells)])
    print(table(["Workers", "Servers", "MB in", "MB out", "Requests", "Shard, ms"], rows))


def check_links(cluster):
    step, _ = cluster.step_costs(1, 1, 10)
    shapes = [(1, 1), (4, 1), (4, 2), (4, 4), (8, 2), (8, 4)]
    unshaped = [cluster.step_seconds(*shape) for shape in shapes]
    cluster.network.shape(f"{SHAPED_BITS:.0f}bit", queue="400ms")
    rows = []
    for (workers, servers), rest in zip(shapes, unshaped, strict=True):
        model = rest + exchange_seconds(workers, SHAPED_BITS)
        model += transfer_seconds(workers, servers, step.bytes_in + step.bytes_out, SHAPED_BITS)
        measured = cluster.step_seconds(workers, servers)
        times = (f"{1e3 * it:.0f}" for it in (rest, model, measured))
        rows.append([str(workers), str(servers), *times, f"{measured / model:.2f}"])
    head = ["Workers", "Servers", "Unshaped, ms", "Model, ms", "Measured, ms", "Measured / model"]
    print(table(head, rows))


# In seconds, but for step_bytes. docs/scale.md calls them C, B, s, q and p.
Costs = collections.namedtuple("Costs", "compute step_bytes shard request byte")


def measure_costs(cluster, n_steps=100):
    """Prints and returns the model's constants, by the names in ENCRYPTION."""
    step, log = cluster.step_costs(1, 1, n_steps)
    compute = (logged_seconds(log, "input") + logged_seconds(log, "compute")) / n_steps
    step_bytes, shard = step.bytes_in + step.bytes_out, logged_seconds(log, "server") / n_steps
    costs, rows = {}, []
    for name, flag in ENCRYPTION.items():
        (_, small), (size, large) = (cluster.request_costs(it, flag) for it in (1, STEP_IDS))
        costs[name] = Costs(compute, step_bytes, shard, small, (large - small) / size)
        cells = [1e6 * small, 1e6 * large, 1e12 * costs[name].byte]
        rows.append([name, f"{size / 1e6:.2f}", *(f"{it:,.0f}" for it in cells)])
    head = ["Link", "Large request, MB", "Small (`q`), µs", "Large, µs", "`p`, µs a MB"]
    print(table(head, rows), end="\n\n")
    cells = [f"{it:.3g}" for it in (1e3 * compute, step_bytes / 1e6, 1e3 * shard)]
    print(table(["`C`, ms", "`B`, MB", "`s`, ms", "`D`"], [[*cells, f"{DENSE_WEIGHTS:,}"]]))
    return costs


def projected_step(workers, servers, costs):
    """A step's seconds, and the name of its largest term. So many workers leave so few dense
    weights to the servers."""
    step_bytes = costs.step_bytes + 8 * DENSE_WEIGHTS
    io = workers * costs.request + workers / servers * step_bytes * costs.byte
    transfer = transfer_seconds(workers, servers, step_bytes, PROJECTED_BITS)
    terms = {
        "C": costs.compute,
        "io" if io > transfer else "transfer": max(io, transfer),
        "shard": workers / servers * costs.shard / PROJECTED_THREADS,
    }
    return sum(terms.values()), max(terms, key=terms.get)


def project(cluster):
    costs, rows = measure_costs(cluster), []
    for workers, servers in itertools.product((100, 1000), (1, 4, 16, 64)):
        rows.append([f"{workers:,}", str(servers)])
        for it in costs.values():
            seconds, largest = projected_step(workers, servers, it)
            rows[-1] += [f"{1e3 * seconds:,.0f}", short(workers * BATCH / seconds), f"`{largest}`"]
    head = [word for name in costs for word in (f"{name} step, ms", "Rows/s", "Largest term")]
    print(f"\n{table(['Workers', 'Servers', *head], rows)}")


def main():
    commands = {"costs": show_costs, "links": check_links, "projection": project}
    if len(sys.argv) != 3 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    data, launcher = os.path.abspath(sys.argv[2]), [] if sys.argv[1] == "links" else UNINTERRUPTED
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["XDG_CONFIG_HOME"] = folder
        with Network(2 * HOSTS) as network:
            commands[sys.argv[1]](Cluster(network, data, launcher))


if __name__ == "__main__":
    main()
