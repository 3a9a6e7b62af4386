"""TensorBoard reads a run's events."""

import shutil

import pytest
from harness import checkpoints, command, loops, run, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def check_curves():
    events = EventAccumulator("run").Reload()
    assert {"train/rows_per_second", "validation/loss", "eval/auc"} < set(events.Tags()["scalars"])
    found = [(it.step, it.value) for it in events.Scalars("train/loss")]
    assert found == [(it["steps"], pytest.approx(it["loss"])) for it in loops()]
    expected = [it["eval"]["auc"] for it in loops() if "eval" in it]
    assert [it.value for it in events.Scalars("eval/auc")] == pytest.approx(expected)


def test_the_events_follow_the_metrics_through_an_overwrite_and_a_resume(job):
    for seed in (0, 1):
        train(*job, "--eval-split", 0.2, "--seed", seed, "--keep", 99)
        check_curves()
    for later in checkpoints()[1:]:
        shutil.rmtree(later)
    run(command("train", "run/job.yaml", "--resume"))
    check_curves()
