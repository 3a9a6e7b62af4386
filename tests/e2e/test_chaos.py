"""Processes are killed at random moments, and the launcher still reaches the same bits.

PARAMUX_CHAOS_ROUNDS sets the number of rounds; each is decided by its seed."""

import contextlib
import os
import pathlib
import random
import signal
import time

import pytest
from harness import (
    LAUNCH,
    LIMIT,
    children,
    descendants,
    digest,
    is_running,
    last_words,
    launched_pid,
    steps_done,
    summary,
    wait_for,
)

VICTIMS = ["worker", "server", "mpirun"]


def is_saving():
    return any(pathlib.Path("run/checkpoints").glob("*.partial"))


def await_moment(dice, moment, launcher):
    if moment == "start":  # MPI's start-up, the index pass, or the restore
        time.sleep(dice.uniform(0, 0.3))
        return
    step = steps_done() + dice.randrange(10, 100)
    wait_for(lambda: steps_done() >= step or launcher.poll() is not None)
    time.sleep(dice.uniform(0, 0.02))
    deadline = time.monotonic() + LIMIT
    while moment == "saving" and not is_saving() and launcher.poll() is None:
        assert time.monotonic() < deadline


@pytest.mark.parametrize("seed", range(int(os.environ.get("PARAMUX_CHAOS_ROUNDS", 4))))
@pytest.mark.optimised_only
def test_killed_jobs_end_with_the_same_bits(sparse_job, start, seed):
    dice = random.Random(seed)
    workers, servers = dice.choice([2, 3]), dice.choice([1, 2] if seed % 3 == 1 else [0, 1, 2])
    job = [*sparse_job, "--epochs", 4, "--staleness", 2 * (seed % 2)]
    job += ["--max-rows", 5000, "--row-type", "f16", "--dropout", 0.1] * (seed % 4 == 3)
    job += ["--wire", "bf16"] * (seed % 5 in (0, 3))
    job += ["--precision", "bf16", "--hidden", "16,16"] * (seed % 7 == 2)
    job += ["--hidden", "400,400"] * (seed % 14 == 4)  # the dense weights make several buckets
    job += ["--encrypt"] * (seed % 11 == 6)  # they stay on the servers
    expected = digest(*job, out="calm", workers=workers)
    launcher = start(
        [*LAUNCH, "--workers", workers, "--servers", servers, "--restarts", 2, "--logs", "logs"]
        + ["--", "train", *job, "--checkpoint-every", 10, "--timeout", 10, "--out", "run"]
    )
    names = [f"worker-{n}" for n in range(workers)] + [f"server-{n}" for n in range(servers)]
    earlier, n_kills = [None], 0
    for victim in (VICTIMS[seed % 3], dice.choice(VICTIMS)):
        wait_for(lambda old=earlier: all(launched_pid(name) not in old for name in names))
        ranks = [launched_pid(name) for name in names]
        (mpirun,) = [pid for pid in descendants(launcher.pid) if ranks[0] in children(pid)]
        moment = dice.choice(["training", "saving", "saving", "start"])
        await_moment(dice, moment, launcher)
        pool = ranks[workers:] if victim == "server" and servers else ranks[:workers]
        with contextlib.suppress(ProcessLookupError):
            os.kill(mpirun if victim == "mpirun" else dice.choice(pool), signal.SIGKILL)
            n_kills += 1
        wait_for(lambda old=ranks: not any(map(is_running, old)))
        print(
            f"killed {victim} while {moment}, {'inside' if is_saving() else 'outside'} a checkpoint"
        )
        earlier = [None, *ranks]
    assert last_words(launcher, 0).count("; restart ") == n_kills == 2
    assert summary()["model_digest"] == expected
    assert not is_saving()
