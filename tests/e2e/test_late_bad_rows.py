"""Both cures that a bad row's error offers let the run resume, and no other change does."""

import pathlib
import shutil

import pytest
from harness import (
    ROOT,
    checkpoints,
    clicks,
    contents,
    digest,
    loops,
    refusal,
    train,
    write,
)
from test_checkpoints import rewound, step_of

N_ROWS = 80000
# Each row has a key of its own, which gets a table row only by being trained.
GOOD = [f"{i % 2} {i}:1" for i in range(N_ROWS)]
JOB = ["--data", "a.svm", "--model", "lr", "--batch-size", 1000, "--epochs", 1]
JOB += ["--loop-steps", 5, "--checkpoint-every", 5, "--keep", 1000]
LATE = N_ROWS - 3  # in the short block, which comes last in every epoch


def with_rows(changes):
    write("a.svm", [changes.get(i, row) for i, row in enumerate(GOOD)])


def stop_at_bad_row(job, **where):
    with_rows({LATE: "1 7:x"})
    assert f"a.svm:{LATE + 1}" in refusal("train", *job, "--out", "run", **where)
    return step_of(checkpoints()[-1])


@pytest.mark.parametrize(
    ("flags", "workers"),
    [([], 0), (["--staleness", 2], 2), (["--eval-split", 0.1, "--eval-every", 5], 0)],
)
def test_a_fixed_row_resumes_to_the_bits_of_good_data(flags, workers):
    job = [*JOB, *flags, *["--patience", 99] * ("--eval-split" in flags)]
    with_rows({})
    expected = digest(*job, out="calm", workers=workers)
    step = stop_at_bad_row(job, workers=workers)
    with_rows({})
    result = train(*job, "--resume", workers=workers)
    assert f"resuming at step {step} " in result["log"]
    assert "warning: the data has changed" in result["log"]
    assert result["model_digest"] == expected


def test_only_rows_that_were_not_trained_on_may_change():
    job = [*JOB, "--no-shuffle"]
    trained = 1000 * stop_at_bad_row(job)
    before = contents("run")
    for changes in [{0: "1 0:1"}, {trained - 1: "0 5:1"}, {1: GOOD[3], 3: GOOD[1]}]:
        with_rows(changes)
        assert "that were trained on" in refusal("train", *job, "--out", "run", "--resume")
    write("a.svm", GOOD[:LATE] + GOOD[LATE + 1 :])
    assert "must keep its line" in refusal("train", *job, "--out", "run", "--resume")
    assert contents("run") == before
    with_rows({trained: "0 5:1"})
    assert train(*job, "--resume")["table_rows"] == N_ROWS - 1


def test_a_row_can_be_fixed_after_the_number_of_workers_has_changed():
    stop_at_bad_row(JOB)
    pathlib.Path("run").rename("whole")
    rewound(10)
    refusal("train", *JOB, "--out", "run", "--resume", workers=3)
    with_rows({})
    result = train(*JOB, "--resume", workers=2)
    assert (result["rows_trained"], result["table_rows"]) == (N_ROWS, N_ROWS)


@pytest.mark.parametrize("split", [0, 0.1])
def test_skipping_from_a_resume_on_trains_every_good_row_once_an_epoch(split):
    job = [*JOB, "--eval-split", split, "--epochs", 2]
    with_rows({})
    n_rows = train(*job, out="calm")["table_rows"]
    step = stop_at_bad_row(job)
    job += ["--resume", "--skip-bad-rows", 1]
    result = train(*job)
    assert f"resuming at step {step} " in result["log"]
    assert (result["table_rows"], result["rows_skipped"]) == (n_rows - 1, 1)
    assert result["rows_trained"] == 2 * (n_rows - 1)
    shutil.move("run", "whole")
    rewound(100)
    assert digest(*job) == result["model_digest"]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_bad_held_out_row_shows_before_any_training(job, workers):
    lines = pathlib.Path(clicks("held.csv", 3000, seed=2)).read_text().splitlines()
    write("held.csv", [*lines, lines[1] + ",surplus"])
    job = [*job, "--eval", "held.csv"]
    log = refusal("train", *job, "--out", "run", workers=workers)
    assert "held.csv:3002" in log
    assert not loops()
    assert "epoch" not in log
    assert train(*job, "--skip-bad-rows", 1, workers=workers)["eval"]["rows"] == 3000


def test_a_bad_row_that_the_split_holds_out_shows_before_any_training():
    with_rows({i: "1 7:x" for i in range(LATE, N_ROWS)})
    log = refusal("train", *JOB, "--eval-split", 0.99, "--out", "run")
    assert "a.svm:" in log
    assert "model:" not in log


def test_a_run_of_an_earlier_release_refuses_any_changed_row():
    fixture = ROOT / "tests/fixtures/v3-stopped-run"
    shutil.copytree(fixture / "run", "run")
    header, *rows = (fixture / "data").read_text().splitlines()
    data = write("data", [header, *rows[::-1]])
    assert "did not record" in refusal("train", "run/job.yaml", "--data", data, "--resume")
