"""The order of a file does not matter, and nor does the memory in which it is shuffled."""

import os
import pathlib
import random

import pytest
from harness import checkpoints, command, digest, run, summary, train, write


def purchases(name, n_users, shuffled):
    """By user: all positives, and then as many drawn negatives. Returns the held-out file too."""
    dice, rows, held = random.Random(1), [[], []], ["user,item,note,label"]
    for user in range(n_users):
        for turn in range(11):
            liked = 5 * int(400 * dice.random() ** 2) + user % 5
            for label, item in [(1, liked), (0, dice.randrange(2000))]:
                (rows[1 - label] if turn else held).append(f"u{user},i{item},{'x' * 52},{label}")
    lines = rows[0] + rows[1]
    if shuffled:
        dice.shuffle(lines)
    return ["--data", write(name, [held[0], *lines]), "--eval", write("held", held)]


@pytest.mark.optimised_only
@pytest.mark.parametrize("workers", [0, 2])
def test_a_sorted_file_of_ten_times_the_memory_trains_as_well_as_a_shuffled_one(workers):
    job = ["--ignore", "note", "--shuffle-memory", 1]
    areas = [
        train(*purchases("a", 8000, shuffled), *job, workers=workers)["eval"]["auc"]
        for shuffled in (False, True)
    ]
    assert os.path.getsize("a") > 10 << 20
    assert areas[1] > 0.8
    assert areas[0] == pytest.approx(areas[1], abs=0.005)


@pytest.mark.threaded
def test_memory_and_disk_change_no_bit(monkeypatch):
    job = purchases("a", 1500, False)[:2]
    job += ["--model", "lr", "--epochs", 2, "--checkpoint-every", 100, "--loop-steps", 20]
    expected = digest(*job)
    assert digest(*job, "--shuffle-memory", 1, "--keep", 9) == expected
    checkpoints()[-1].rename("last")
    run(command("train", "run/job.yaml", "--resume", "--shuffle-memory", 2))
    assert summary()["model_digest"] == expected
    monkeypatch.setenv("TMPDIR", str(pathlib.Path("absent").absolute()))
    assert digest(*job, "--shuffle-memory", 1) == expected
