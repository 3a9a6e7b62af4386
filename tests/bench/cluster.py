"""Staleness, replicas, encryption, checkpoints and failover, on hosts in network namespaces with
links of 1 Gbit/s. Run it as root: python3 tests/bench/cluster.py TRAIN EVAL [TURNS]

The two files are in Criteo's format. Two workers and two servers each have a host of their own."""

import contextlib
import itertools
import os
import pathlib
import signal
import statistics
import subprocess
import sys
import tempfile
import time

from processes import start  # first, as it puts tests/e2e on the path

# isort: split
from harness import LAUNCH, Server, await_step, launched_pid, loops, summary, wait_for, write
from hosts import Network

TIMEOUT = 2


class Cluster:
    def __init__(self, network, data):
        self.network, self.data = network, data
        self.servers = []

    @contextlib.contextmanager
    def job(self, *flags):
        plain = [flag for flag in flags if flag == "--no-encrypt"]
        self.servers = [
            Server(start, "--listen", f"{host.address}:0", "--threads", 1, *plain, on=host.on)
            for host in self.network.hosts[2:]
        ]
        subprocess.run(["rm", "-rf", "run", "logs"], check=True)
        launch = [
            *self.network.on,
            *LAUNCH,
            "--hostfile",
            "hosts",
            "--logs",
            "logs",
            "--restarts",
            0,
        ]
        job = ["train", *self.data, "--batch-size", 1024, "--epochs", 2, "--threads", 1]
        job += ["--servers", ",".join(server.endpoint for server in self.servers), "--out", "run"]
        launcher = start([*launch, "--", *job, *flags])
        try:
            yield launcher
            log = launcher.communicate(timeout=600)[1]
            assert launcher.returncode == 0, log
        finally:
            launcher.kill()
            for server in self.servers:
                server.kill()

    def train(self, flags, slow):
        """Returns rows/s and the AUC. A slow worker is stopped for 50 ms of every 100."""
        with self.job(*flags) as launcher:
            victim = wait_for(lambda: launched_pid("worker-1"))
            with contextlib.suppress(ProcessLookupError):
                while slow and launcher.poll() is None:
                    for blow in (signal.SIGSTOP, signal.SIGCONT):
                        os.kill(victim, blow)
                        time.sleep(0.05)
        result, log = summary(), pathlib.Path("logs/worker-0.log").read_text().splitlines()
        saving = sum(float(line.split()[-2]) for line in log if line.startswith("checkpoint at"))
        return result["rows_trained"] / (result["train_seconds"] + saving), result["eval"]["auc"]

    def pause(self, harm):
        """How much longer than the median the longest loop of two steps took."""
        with self.job(
            "--replicas", 2, "--timeout", TIMEOUT, "--loop-steps", 2, "--epochs", 1
        ) as launcher:
            await_step(launcher, 10)
            harm(self.servers[0].process, self.network.hosts[2])
        self.network.hosts[2].sh("nft flush ruleset")
        assert "going on with its replicas" in pathlib.Path("logs/worker-0.log").read_text()
        gaps = [b["train_seconds"] - a["train_seconds"] for a, b in itertools.pairwise(loops())]
        return max(gaps) - statistics.median(gaps)


def compare_speeds(cluster, turns):
    modes = [[], ["--staleness", 1], ["--staleness", 4], ["--async"], ["--async", "--staleness", 4]]
    costs = [["--no-encrypt"], ["--replicas", 2], ["--loop-steps", 20, "--checkpoint-every", 20]]
    cases = [(flags, slow) for slow in (False, True) for flags in modes]
    cases += [(flags, False) for flags in costs]
    results = [[cluster.train(*case) for case in cases] for _ in range(turns)]
    print("| Flags | Slow worker | Median rows/s | Range | Ratio | AUC |\n" + "| --- " * 6 + "|")
    base = statistics.median(turn[0][0] for turn in results)
    for (flags, slow), found in zip(cases, zip(*results, strict=True), strict=True):
        rates, aucs = zip(*found, strict=True)
        name, rate = " ".join(map(str, flags)), statistics.median(rates)
        print(
            f"| {f'`{name}`' if name else 'none'} | {'yes' if slow else 'no'} | {rate / 1e3:.1f}k "
            f"| {min(rates) / 1e3:.1f}k to {max(rates) / 1e3:.1f}k | {rate / base:.2f} "
            f"| {statistics.median(aucs):.4f} |"
        )


def measure_pauses(cluster, turns):
    workers = cluster.network.hosts[:2]
    print(
        f"\n| The server is | Median pause, s (--timeout {TIMEOUT}) | Longest |\n"
        + "| --- " * 3
        + "|"
    )
    for name, harm in [
        ("killed", lambda process, _: process.kill()),
        ("frozen", lambda process, _: process.send_signal(signal.SIGSTOP)),
        ("cut off from one worker", lambda _, host: host.cut_off(workers[1])),
        ("cut off from both", lambda _, host: host.cut_off(*workers)),
    ]:
        pauses = [cluster.pause(harm) for _ in range(turns)]
        print(f"| {name} | {statistics.median(pauses):.2f} | {max(pauses):.2f} |")


def main():
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    data = ["--data", os.path.abspath(sys.argv[1]), "--eval", os.path.abspath(sys.argv[2])]
    turns = int(sys.argv[3]) if len(sys.argv) > 3 else 3
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), Network(4) as network:
        os.environ["XDG_CONFIG_HOME"] = folder
        network.shape("1gbit")
        write("hosts", ["host1", "host2"])
        compare_speeds(Cluster(network, data), turns)
        measure_pauses(Cluster(network, data), turns)


if __name__ == "__main__":
    main()
