"""Saving never changes a result, and a run goes on from whatever is whole."""

import json
import pathlib
import shutil
import signal

import pytest
from harness import (
    ROOT,
    WORKER,
    await_step,
    checkpoints,
    clicks,
    command,
    contents,
    digest,
    last_words,
    long_tail,
    loops,
    predict,
    refusal,
    run,
    summary,
    train,
    write,
)

KEEP_ALL = ["--checkpoint-every", 10, "--keep", 1000]


def step_of(folder):
    return int(folder.name.removeprefix("step-"))


def rewound(step, source="whole", out="run"):
    """A copy of a run with the checkpoints that it had at this step."""
    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(source, out)
    for folder in checkpoints(out):
        if step_of(folder) > step:
            shutil.rmtree(folder)
    assert step_of(checkpoints(out)[-1]) == step


def listing(out="run", status=0):
    """What inspect says of each checkpoint, by step."""
    lines = run(command("inspect", out), status=status).stdout.splitlines()[1:]
    return {int(line.split()[0]): line.split()[1:] for line in lines}


def stable(records):
    return [{k: v for k, v in loop.items() if "second" not in k} for loop in records]


@pytest.mark.parametrize("staleness", [0, pytest.param(2, marks=pytest.mark.threaded)])
def test_saving_and_resuming_change_no_bit_and_no_record(sparse_job, staleness):
    job = [*sparse_job, "--staleness", staleness, "--eval", long_tail("held.csv", 300)]
    plain = train(*job, "--checkpoint-every", 0, out="plain")
    assert len(checkpoints("plain")) == 1
    assert digest(*job, *KEEP_ALL, out="whole") == plain["model_digest"]
    for step in (10, 170, 300, 590, 600):
        rewound(step)
        resumed = train(*job, "--resume")
        assert f"resuming at step {step} of 600" in resumed["log"]
        for key in ("model_digest", "steps", "rows_trained", "table_rows", "eval"):
            assert resumed[key] == plain[key]
        assert stable(loops()) == stable(loops("plain"))


def test_saved_on_three_servers_and_resumed_on_one_and_five(sparse_job):
    expected = digest(*sparse_job, *KEEP_ALL, out="whole", workers=2, servers=3)
    assert sorted(p.name for p in checkpoints("whole")[0].iterdir()) == [
        "manifest",
        "rows-0",
        "rows-1",
    ]
    for servers in (1, 5):
        rewound(370)
        assert digest(*sparse_job, "--resume", workers=2, servers=servers) == expected


def test_other_numbers_of_workers_still_train_each_row_once():
    """Each row has a key of its own, which gets a table row only by being trained."""
    write("a.svm", [f"{i % 2} {i}:1" for i in range(150001)])
    job = [
        "--data",
        "a.svm",
        "--model",
        "lr",
        "--batch-size",
        1000,
        "--epochs",
        1,
        "--loop-steps",
        10,
    ]
    train(*job, *KEEP_ALL, workers=2)
    for step, workers in [(20, 3), (30, 1), (70, 4), (140, 2)]:
        shutil.rmtree("whole", ignore_errors=True)
        pathlib.Path("run").rename("whole")
        rewound(step)
        result = train(*job, *KEEP_ALL, "--resume", workers=workers)
        assert f"resuming at step {step} " in result["log"]
        assert (result["rows_trained"], result["table_rows"], result["steps"]) == (
            150001,
            150001,
            151,
        )


def test_only_changes_are_written_with_a_full_one_now_and_then(sparse_job):
    result = train(*sparse_job, *KEEP_ALL)
    found = listing()
    assert list(found) == list(range(10, 601, 10))
    assert found[600][0] == "final"
    assert found[600][-1] == result["model_digest"]
    changes = [int(row[2]) for row in found.values() if row[0] == "changes"]
    assert 45 < len(changes) < 57
    assert 400 < min(changes) < max(changes) < 550 < result["table_rows"] / 20
    step = max(step for step, row in found.items() if row[0] == "changes" and step <= 300)
    folder = f"checkpoints/step-{step:012}"
    train(*sparse_job, "--checkpoint-every", step, "--keep", 9, out="full")
    assert listing("full")[step][0] == "full"
    assert predict("tail.csv", f"run/{folder}") == predict("tail.csv", f"full/{folder}")


def test_old_checkpoints_go_unless_they_are_needed(sparse_job):
    train(*sparse_job, "--checkpoint-every", 10, "--keep", 1)
    assert list(listing()) == [600]
    train(*sparse_job, "--checkpoint-every", 10)
    kinds = [row[0] for row in listing().values()]
    assert kinds == ["full", *["changes"] * (len(kinds) - 2), "final"]
    assert list(listing())[-2:] == [590, 600]


def test_checkpoints_by_time(sparse_job):
    train(*sparse_job, "--checkpoint-every", "0.000001s", "--keep", 1000)
    assert len(checkpoints()) == 60
    train(*sparse_job, "--checkpoint-every", "2h")
    assert len(checkpoints()) == 1
    assert "neither a number of steps" in refusal("train", *sparse_job, "--checkpoint-every", "5d")


def cut(path):
    path.write_bytes(path.read_bytes()[:-9])


def flip(path):
    whole = bytearray(path.read_bytes())
    whole[len(whole) // 2] ^= 1
    path.write_bytes(whole)


@pytest.mark.parametrize("harm", [cut, flip, pathlib.Path.unlink])
def test_damage_is_named_and_the_checkpoint_before_is_used(sparse_job, harm):
    expected = digest(*sparse_job, *KEEP_ALL, out="whole", workers=2)
    full = max(step for step, row in listing("whole").items() if row[0] == "full" and step < 500)
    for step, name in [(full + 30, "manifest"), (full + 30, "rows-1"), (full, "rows-0")]:
        rewound(full + 30)
        path = pathlib.Path(f"run/checkpoints/step-{step:012}/{name}")
        harm(path)
        found = listing(status=2)
        assert [s for s, row in found.items() if row[0] == "unusable:"] == list(
            range(step, full + 31, 10)
        )
        result = train(*sparse_job, "--resume", workers=2)
        assert result["log"].count(str(path)) == 1
        assert f"resuming at step {step - 10} " in result["log"]
        assert result["model_digest"] == expected
        assert path.parent.with_suffix(".damaged").is_dir()


def test_no_single_damaged_file_loses_a_stopped_run(sparse_job, start):
    job = [*sparse_job, "--epochs", 1000, "--checkpoint-every", 10, "--out", "run"]
    worker = start(command("train", *job))
    await_step(worker, 100)
    worker.send_signal(signal.SIGUSR1)
    last_words(worker, 75)
    fulls = [step for step, row in listing().items() if row[0] == "full"]
    flip(pathlib.Path(f"run/checkpoints/step-{fulls[-1]:012}/rows-0"))
    assert "The newest whole one is of step" in refusal("inspect", "run")


def test_with_nothing_whole_the_job_starts_afresh(sparse_job):
    first = train(*sparse_job, "--resume")
    assert "starts from the beginning" in first["log"]
    flip(checkpoints()[0] / "rows-0")
    again = train(*sparse_job, "--resume")
    assert "starts from the beginning" in again["log"]
    assert again["model_digest"] == first["model_digest"]
    assert len(loops()) == 60


def test_a_changed_job_is_refused_and_its_run_left_alone(sparse_job):
    expected = digest(*sparse_job, "--staleness", 1, *KEEP_ALL, out="whole")
    rewound(100)
    before = contents("run")
    header, *rows = pathlib.Path("tail.csv").read_text().splitlines()
    job = ["train", *sparse_job[2:], "--staleness", 1, "--out", "run", "--resume", "--data"]
    for change, message in [
        (["tail.csv", "--lr", 0.5], "--lr was 0.001, and is now 0.5"),
        (["tail.csv", "--dim", 5], "--dim was 4, and is now 5"),
        (["tail.csv", "--ignore", "rare"], "--ignore was not given, and is now rare"),
        (["tail.csv", "--loop-steps", 20], "--loop-steps was 10, and is now 20"),
        ([write("fewer.csv", [header, *rows[1:]])], "had 11990 rows, and now has 11989"),
        (
            [write("edited.csv", [header, *rows[:-20], *(row + "1" for row in rows[-20:])])],
            "their text or order differs",
        ),
        ([write("turned.csv", [header, *rows[::-1]])], "their text or order differs"),
        ([write("named.csv", ["label,rare,common,amount", *rows])], "their text or order differs"),
    ]:
        assert message in refusal(*job, *change)
    assert contents("run") == before
    run(command(*job, write("a.csv", [header, *rows[:999]]), write("b.csv", [header, *rows[999:]])))
    assert summary()["model_digest"] == expected


def test_more_epochs_extend_a_finished_run(sparse_job):
    train(*sparse_job, "--epochs", 1)
    assert digest("run/job.yaml", "--epochs", 2, "--resume") == digest(*sparse_job, out="whole")
    assert "Give more --epochs" in refusal("train", "run/job.yaml", "--epochs", 1, "--resume")


def test_resume_needs_a_run(job):
    assert "Name it with --out" in refusal("train", *job, "--resume")
    assert "holds no run to resume" in refusal("train", *job, "--resume", "--out", ".")
    pathlib.Path("checkpoints").mkdir()
    assert "holds no saved model" in refusal("inspect", ".")


def test_two_jobs_never_write_one_run(sparse_job, start):
    job = ["train", *sparse_job, "--epochs", 10**5, "--out", "run"]
    first = start(command(*job))
    await_step(first, 10)
    for flag in ("--resume", "--overwrite"):
        assert "another job is running in run" in refusal(*job, flag, "--timeout", 0.5, status=1)
    assert loops()[0]["steps"] == 10


@pytest.mark.threaded
@pytest.mark.parametrize("blow", [signal.SIGUSR1, signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_stops(sparse_job, start, blow):
    worker = start(command("train", *sparse_job, "--epochs", 10**5, "--out", "run"))
    await_step(worker, 10)
    worker.send_signal(blow)
    log = last_words(worker, 75)
    (saved,) = checkpoints()
    assert f"stopped at step {step_of(saved)} " in log
    assert not pathlib.Path("run/summary.json").exists()
    epochs = ["--epochs", step_of(saved) // 300 + 1]
    assert digest("run/job.yaml", *epochs, "--resume") == digest(*sparse_job, *epochs, out="whole")


def test_mpirun_passes_the_signal_to_workers_and_servers(sparse_job, start):
    job = command("train", *sparse_job, "--epochs", 10**5, "--out", "run", workers=2, servers=1)
    mpirun = start(job)
    await_step(mpirun, 10)
    mpirun.send_signal(signal.SIGUSR1)
    assert last_words(mpirun, 75).count("stopped at step") == 1
    assert list(listing()) == [loops()[-1]["steps"]]


def test_a_full_disk_loses_no_earlier_checkpoint(sparse_job, network):
    host = network.hosts[0]
    host.sh("mkdir disk; mount -t tmpfs -o size=1500k none disk")
    job = [*host.on, WORKER, "train", *sparse_job, "--checkpoint-every", 10, "--out", "disk/run"]
    log = run(job, status=1).stderr
    assert "No space left on device" in log
    last = run([*host.on, WORKER, "inspect", "disk/run"]).stdout.splitlines()[-1].split()[0]
    assert f"The checkpoint of step {last} is intact" in log
    assert "partial" not in host.sh("ls disk/run/checkpoints")
    host.sh("mount -o remount,size=100m disk")
    resumed = run([*job, "--resume"])
    assert f"resuming at step {last} " in resumed.stderr
    assert digest(*sparse_job) in resumed.stdout


def test_init_from_carries_the_weights_and_the_optimizer_on(job):
    """In file order, a second run over the same rows is exactly a second epoch."""
    model = ["--model", "fm", "--dim", 3, "--optimizer", "adam", "--lr", 0.01]
    order = ["--no-shuffle", "--batch-size", 100]
    train(*job, *model, *order, "--epochs", 1, out="first")
    again = ["--data", "train.csv", *order, "--epochs", 1, "--init-from", "first", *KEEP_ALL]
    expected = digest(*job, *model, *order, "--epochs", 2)
    assert digest(*again, "--loop-steps", 10, out="whole") == expected
    assert "--dim was 3, and is now 4" in refusal("train", *again, "--dim", 4)
    assert "the same run" in refusal("train", *again, "--out", "first", "--overwrite")
    shutil.rmtree("first")
    rewound(10)
    assert digest(*again, "--resume") == expected


def test_init_from_learns_from_new_data_with_any_optimizer(job):
    held = ["--eval", clicks("held.csv", 3000, seed=9)]
    first = train(*job, *held, out="first")
    new = ["--data", clicks("new.csv", 20000, seed=2), *held, "--init-from", "first"]
    frozen = train(*new, "--optimizer", "sgd", "--lr", 0, "--epochs", 1, workers=2)
    assert frozen["eval"]["loss"] == pytest.approx(first["eval"]["loss"], rel=1e-3)
    assert (
        train(*new, "--label", "clicked", "--epochs", 10)["eval"]["auc"]
        > 0.85
        > first["eval"]["auc"]
    )


@pytest.mark.parametrize("name", ["v1-deepfm-csv", "v1-fm-libsvm", "v1-lr-regression"])
def test_a_model_of_format_1_can_be_inspected_and_trained_on(name):
    model = ROOT / "tests/fixtures" / name
    assert "whole, digest" in run(command("inspect", model)).stdout
    train("--data", model / "data", "--init-from", model, "--optimizer", "sgd", "--lr", 0)
    assert predict(model / "data") == predict(model / "data", model)


def test_a_run_of_format_2_resumes():
    fixture = ROOT / "tests/fixtures/v2-stopped-run"
    shutil.copytree(fixture / "run", "run")
    result = train("run/job.yaml", "--data", fixture / "data", "--resume")
    expected = json.loads((fixture / "expected.json").read_text())
    assert f"resuming at step {expected['step']} " in result["log"]
    found = [float(line) for line in predict(fixture / "data")]
    assert found == pytest.approx(expected["predictions"], rel=1e-4)
