"""What a step costs for 1 to 32 workers and 1 to 8 servers, and the model of docs/scale.md against
shaped links. Run it as root: python3 tests/bench/cost_model.py costs|links TRAIN

TRAIN is in Criteo's format, with at least 500,000 rows. Each server has a network namespace of its
own, and so has each worker up to eight."""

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
from harness import LAUNCH, SERVER, Server, loops, run, write
from hosts import Network
from tables import table

HOSTS, BATCH, LINK_BITS = 8, 1024, 250e6
JOB = ["--model", "deepfm", "--hidden", "64,32", "--buckets", 0, "--threads", 1, "--no-encrypt"]
# The servers share the cores with everything else. This keeps their timings free of others' turns.
UNINTERRUPTED = ["chrt", "--fifo", 1]


def counters(server):
    """Bytes in and out, requests, and the seconds that its I/O threads have run."""
    folder = pathlib.Path(f"/proc/{server.process.pid}")
    device = re.search(r"eth0:(.*)", (folder / "net/dev").read_text())[1].split()
    threads = [it for it in folder.glob("task/*") if "pool" not in (it / "comm").read_text()]
    io_ns = sum(int((it / "schedstat").read_text().split()[0]) for it in threads)
    status = run([*server.on, SERVER, "status", server.endpoint, "--json", "--no-encrypt"])
    return int(device[0]), int(device[8]), json.loads(status.stdout)["requests"], io_ns / 1e9


class Cluster:
    def __init__(self, network, data, launcher):
        self.network, self.data, self.launcher = network, data, launcher

    def train(self, n_workers, n_servers, n_steps, epochs):
        """Returns how the servers' counters rose in all, and the first worker's log."""
        with open(self.data) as rows, open("rows.tsv", "w") as file:
            file.writelines(itertools.islice(rows, n_steps * n_workers * BATCH))
        write("hosts", [host.name for host in self.network.hosts[: min(n_workers, HOSTS)]])
        with contextlib.ExitStack() as stack:
            servers = []
            for host in self.network.hosts[HOSTS : HOSTS + n_servers]:
                flags = ["--listen", f"{host.address}:0", "--threads", 1, "--no-encrypt"]
                servers.append(Server(start, *flags, on=[*host.on, *self.launcher]))
                stack.callback(servers[-1].kill)
            before = [counters(server) for server in servers]
            job = ["train", "--data", "rows.tsv", *JOB, "--batch-size", n_workers * BATCH]
            job += ["--epochs", epochs, "--out", "run", "--overwrite"]
            job += ["--servers", ",".join(server.endpoint for server in servers)]
            place = ["--hostfile", "hosts", "--workers", n_workers, "--restarts", 0]
            run(["rm", "-rf", "logs", "run"])
            run([*self.network.on, *LAUNCH, *place, "--logs", "logs", "--", *job])
            after = [counters(server) for server in servers]
        risen = [sum(b[i] - a[i] for a, b in zip(before, after, strict=True)) for i in range(4)]
        return risen, pathlib.Path("logs/worker-0.log").read_text()

    def step_costs(self, n_workers, n_servers, n_steps):
        """The counters for one step of one server, and its shard's seconds. A second epoch adds
        steps and nothing else, so the difference leaves out starting and saving."""
        (once, log), (twice, _) = (self.train(n_workers, n_servers, n_steps, it) for it in (1, 2))
        shard_seconds = float(re.search(r"^ +server +([\d.]+) s", log, re.MULTILINE)[1]) / n_steps
        each = [(b - a) / n_steps / n_servers for a, b in zip(once, twice, strict=True)]
        return *each, shard_seconds

    def step_seconds(self, n_workers, n_servers, n_steps=10):
        self.train(n_workers, n_servers, n_steps, epochs=2)
        first, second = (loop["train_seconds"] for loop in loops())
        return (second - first) / n_steps


def show_costs(cluster):
    rows = []
    for workers, servers in [(1, 1), (2, 1), (8, 1), (32, 1), (8, 2), (8, 8), (32, 8)]:
        into, out, requests, io, shard = cluster.step_costs(workers, servers, 10)
        cells = [into / 1e6, out / 1e6, requests, shard * 1e3, io * 1e3]
        rows.append([str(workers), str(servers), *(f"{it:.3g}" for it in cells)])
    head = ["Workers", "Servers", "MB in", "MB out", "Requests", "Shard, ms", "I/O threads, ms"]
    print(table(head, rows))


def check_links(cluster):
    into, out, *_ = cluster.step_costs(1, 1, 10)
    shapes = [(1, 1), (4, 1), (4, 2), (4, 4), (8, 2), (8, 4)]
    unshaped = [cluster.step_seconds(*shape) for shape in shapes]
    cluster.network.shape(f"{LINK_BITS:.0f}bit", queue="400ms")
    rows = []
    for (workers, servers), rest in zip(shapes, unshaped, strict=True):
        model = rest + max(workers / servers, 1) * 8 * (into + out) / LINK_BITS
        measured = cluster.step_seconds(workers, servers)
        times = (f"{1e3 * it:.0f}" for it in (rest, model, measured))
        rows.append([str(workers), str(servers), *times, f"{measured / model:.2f}"])
    head = ["Workers", "Servers", "Unshaped, ms", "Model, ms", "Measured, ms", "Measured / model"]
    print(table(head, rows))


def main():
    if len(sys.argv) != 3 or sys.argv[1] not in ("costs", "links"):
        sys.exit(__doc__)
    data = os.path.abspath(sys.argv[2])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["XDG_CONFIG_HOME"] = folder
        with Network(2 * HOSTS) as network:
            if sys.argv[1] == "costs":
                show_costs(Cluster(network, data, UNINTERRUPTED))
            else:
                check_links(Cluster(network, data, []))


if __name__ == "__main__":
    main()
