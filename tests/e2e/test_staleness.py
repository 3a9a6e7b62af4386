"""What each step sees with --staleness and --async."""

import math
import pathlib
import random
import re
import signal
import time

import pytest
from harness import clicks, command, digest, predict, refusal, steps_done, train, write


def stale_sgd(rows, batch, loop, staleness, rate):
    """Step s reads the weights that the steps before max(loop start, s - staleness) left."""
    versions = [dict.fromkeys(["bias", *range(12)], 0.0)]

    def score(weights, keys):
        return 1 / (1 + math.exp(-sum(weights[key] for key in ("bias", *keys))))

    for step, first in enumerate(range(0, len(rows), batch)):
        seen, weights = versions[max(step // loop * loop, step - staleness)], dict(versions[-1])
        for label, keys in rows[first : first + batch]:
            for key in ("bias", *keys):
                weights[key] -= rate * (score(seen, keys) - label) / batch
        versions.append(weights)
    return [score(versions[-1], keys) for _, keys in rows]


@pytest.mark.threaded
@pytest.mark.parametrize(("staleness", "loop"), [(0, 7), (1, 7), (3, 7), (3, 2), (16, 25)])
def test_each_step_sees_exactly_the_versions_that_it_names(staleness, loop):
    dice = random.Random(1)
    rows = [(i % 2, (dice.randrange(6), 6 + (i % 2 + dice.randrange(5)))) for i in range(120)]
    write("a.svm", [f"{label} {a}:1 {b}:1" for label, (a, b) in rows])
    job = ["--data", "a.svm", "--model", "lr", "--optimizer", "sgd", "--lr", 0.5, "--no-shuffle"]
    train(*job, "--batch-size", 4, "--epochs", 1, "--staleness", staleness, "--loop-steps", loop)
    found = [float(line) for line in predict("a.svm")]
    assert found == pytest.approx(stale_sgd(rows, 4, loop, staleness, 0.5), abs=1e-5)
    assert found != pytest.approx(stale_sgd(rows, 4, loop, int(not staleness), 0.5), abs=1e-3)


def test_staleness_gives_the_same_bits_on_any_servers_and_threads(sparse_job, serve):
    job = [*sparse_job, "--staleness", 2]
    expected = digest(*job, workers=3)
    assert digest(*job, "--threads", 3, workers=3, servers=2) == expected
    assert digest(*job, "--servers", serve().endpoint, workers=3) == expected
    assert digest(*sparse_job, workers=3) != expected


@pytest.mark.parametrize("flags", [["--async"], ["--async", "--staleness", 2], ["--staleness", 4]])
def test_stale_and_async_training_learn(flags):
    data = ["--data", clicks("a.csv", 30000), "--eval", clicks("b.csv", 3000, seed=2)]
    result = train(*data, "--label", "clicked", *flags, "--epochs", 4, workers=3)
    assert result["rows_trained"] == 120000
    assert result["eval"]["auc"] > 0.87


def test_async_cannot_have_replicas(job):
    flags = ["--replicas", 2, "--async", "--servers", "127.0.0.1:1,127.0.0.1:2"]
    assert "cannot go with --async" in refusal("train", *job, *flags)


@pytest.mark.optimised_only
def test_a_slow_server_with_32_async_clients_keeps_its_memory_flat(job, serve, start):
    """The server runs for a quarter of the time. Each step sends it 100 kB from each client.

    It keeps the buffers of its busiest moment. So its memory first climbs, by up to 40 MB and in
    jumps that depend on timing, until one moment has found every client's five steps queued. That
    takes about 100 steps, and only what comes after them can show a leak.
    """
    server = serve("--threads", 1)
    job += ["--model", "mlp", "--hidden", "200,60", "--batch-size", 32, "--loop-steps", 10]
    job += ["--async", "--staleness", 4, "--servers", server.endpoint, "--epochs", 1000]
    mpirun = start(command("train", *job, "--out", "run", workers=32))

    def peak_mb_at(step):
        deadline = time.monotonic() + 300
        while steps_done() < step:
            assert mpirun.poll() is None, mpirun.stderr.read()
            assert time.monotonic() < deadline
            server.process.send_signal(signal.SIGSTOP)
            time.sleep(0.06)
            server.process.send_signal(signal.SIGCONT)
            time.sleep(0.02)
        status = pathlib.Path(f"/proc/{server.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1000

    early, late = peak_mb_at(150), peak_mb_at(270)
    assert server.status()["jobs"][0]["connected"] == 32
    print(f"peak memory: {early} MB, and 120 steps later {late} MB")
    assert late < early + 20  # 380 MB came in between
