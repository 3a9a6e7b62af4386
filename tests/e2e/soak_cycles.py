"""Jobs start and stop, in every way, and none hangs."""

import random
import signal
import time

import pytest
from harness import (
    LAUNCH,
    LIMIT,
    command,
    descendants,
    digest,
    is_running,
    steps_done,
    summary,
    wait_for,
)

EPOCH_ROWS, EPOCH_STEPS = 11990, 300


@pytest.mark.parametrize("seed", range(30))
def test_ten_start_stop_cycles(sparse_job, serve, start, seed):
    """Each cycle is stopped at a random moment, from before MPI is up to well into training."""
    encrypted = ["--encrypt"] * (seed % 3 == 1)
    dice, server = random.Random(seed), serve(*encrypted)
    sparse_job += encrypted + ["--wire", "bf16"] * (seed % 2)
    sparse_job += ["--precision", "bf16", "--hidden", "16,16"] * (seed % 5 == 2)
    job = ["train", *sparse_job, "--epochs", 10**5, "--out", "run", "--resume"]
    for _ in range(10):
        words, blows = dice.choice(
            [
                (command(*job), [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1]),
                (command(*job, "--servers", server.endpoint), [signal.SIGTERM, signal.SIGKILL]),
                (command(*job, workers=2), [signal.SIGTERM, signal.SIGKILL]),
                ([*LAUNCH, "--workers", 2, "--servers", 1, "--", *job], [signal.SIGUSR1]),
                ([*LAUNCH, "--workers", 3, "--", *job], [signal.SIGINT, signal.SIGKILL]),
            ]
        )
        process = start(words)
        time.sleep(dice.uniform(0, 1.5))
        started = descendants(process.pid)
        assert process.poll() is None, process.stderr.read()
        process.send_signal(dice.choice(blows))
        log = process.communicate(timeout=LIMIT)[1]
        assert process.returncode not in (0, 2, -signal.SIGSEGV, -signal.SIGABRT), log
        wait_for(lambda old=started: not any(map(is_running, old)))
    epochs = steps_done() // EPOCH_STEPS + 2
    digest(*sparse_job, "--epochs", epochs, "--resume")
    assert summary()["rows_trained"] == epochs * EPOCH_ROWS
