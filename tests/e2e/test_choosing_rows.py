"""--eval-after and --negative-share."""

import datetime
import gzip
import random
import signal

import numpy as np
import pytest
from harness import (
    await_step,
    clicks,
    command,
    digest,
    last_words,
    predict,
    refusal,
    run,
    summary,
    train,
    write,
)

JOB = ["--dim", 4, "--hidden", 8, "--epochs", 1]
START = datetime.datetime(2024, 3, 1, tzinfo=datetime.timezone.utc)


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize(
    ("spell", "bound", "flags"),
    [
        (lambda day: (START + datetime.timedelta(day)).isoformat(), "2024-03-10", []),
        (lambda day: 1709251200 + 86400 * day, "2024-03-10T02:00+02:00", ["--time", "at"]),
        (lambda day: 2**60 + day, 2**60 + 9, ["--ignore", "at"]),
        (lambda day: day / 2, 4.5, []),
        (lambda day: f"week-{day:02}", "week-09", []),
    ],
)
def test_eval_after_is_like_two_files(workers, spell, bound, flags):
    dice = random.Random(1)
    days = [dice.randrange(-1, 12) for _ in range(3000)]
    rows = [
        f"{spell(it) if it >= 0 else ''},u{dice.randrange(50)},{dice.randrange(2)}" for it in days
    ]
    for name, takes in [("all", bool), ("early", lambda it: it < 9), ("late", lambda it: it >= 9)]:
        chosen = [row for row, day in zip(rows, days, strict=True) if name == "all" or takes(day)]
        write(name, ["at,user,label", *chosen])
    apart = train("--data", "early", "--eval", "late", *JOB, *flags, workers=workers)
    split = train("--data", "all", "--eval-after", f"at={bound}", *JOB, *flags, workers=workers)
    assert (split["model_digest"], split["eval"]) == (apart["model_digest"], apart["eval"])


def test_a_bound_that_cannot_be_used(job):
    for bound, cause in [
        ("price", "is not COL=VALUE"),
        ("cost=3", 'no column is named "cost"'),
        ("price=1e9", "and 0 to evaluate on"),
        ("device=3", 'the row has text, but "3" is a number'),
        ("price=1,5", 'the row has a number, but "1,5" is text'),
        ("price=2024-03-25", "is a time"),
    ]:
        assert cause in refusal("train", *job, "--eval-after", bound)


def test_a_log_with_times_trains_as_it_is(real_data):
    path = real_data / "bandit/men.csv.gz"
    with gzip.open(path, "rt") as file:
        times = [line.split(",")[1] for line in file][1:]
    result = train("--data", path, "--label", "click", "--eval-after", "timestamp=2019-11-29")
    assert result["eval"]["rows"] == sum(it >= "2019-11-29" for it in times)
    assert "time (1): timestamp\n  ignored (1): 1" in result["log"]


@pytest.mark.optimised_only
def test_fewer_negatives_leave_predictions_calibrated():
    dice = random.Random(2)
    rates = [0.01, 0.03, 0.1, 0.3]
    labels = [int(dice.random() < rates[i % 4]) for i in range(200_000)]
    write("a", ["kind,label", *(f"k{i % 4},{it}" for i, it in enumerate(labels))])
    job = ["--data", "a", "--model", "lr", "--epochs", 1, "--lr", 1, "--decay", "linear"]
    result = train(*job, "--negative-share", 0.1)
    assert result["rows_trained"] == pytest.approx(sum(labels) + labels.count(0) / 10, rel=0.02)
    scores = predict(write("b", ["kind", "k0", "k1", "k2", "k3"]))
    np.testing.assert_allclose(np.array(scores, float), rates, rtol=0.15)
    held = [train(*job, "--eval-split", 0.2, *it)["eval"] for it in ([], ["--negative-share", 0.1])]
    assert held[0]["rows"] == held[1]["rows"]
    assert held[1]["loss"] == pytest.approx(held[0]["loss"], rel=0.005)


def test_the_same_negatives_are_kept_by_any_workers_seed_and_attempt(start):
    job = ["--data", clicks("a", 9000), "--label", "clicked", "--negative-share", 0.3, *JOB]
    n_kept = train(*job)["rows_trained"]
    assert train(*job, "--seed", 5, workers=3)["rows_trained"] == n_kept < 7000
    job += ["--epochs", 6, "--batch-size", 8, "--loop-steps", 10, "--eval-after", "price=80"]
    worker = start(command("train", *job, "--out", "stopped"))
    await_step(worker, 10, "stopped")
    worker.send_signal(signal.SIGUSR1)
    last_words(worker, status=75)
    changed = refusal("train", "stopped/job.yaml", "--resume", "--negative-share", 0.5)
    assert "--negative-share was 0.3" in changed
    run(command("train", "stopped/job.yaml", "--resume"))
    assert summary("stopped")["model_digest"] == digest(*job)
    assert "for binary tasks" in refusal("train", *job, "--task", "regression")
