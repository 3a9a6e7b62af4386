"""A good model is never destroyed: not by a job that fails, nor by one meant for another run."""

import itertools
import os
import pathlib
import shutil
import signal
import subprocess

import pytest
from harness import (
    LAUNCH,
    LIMIT,
    ROOT,
    await_step,
    can_trace,
    checkpoints,
    clicks,
    command,
    contents,
    digest,
    last_words,
    loops,
    predict,
    refusal,
    run,
    summary,
    train,
    wait_for,
    write,
)
from test_checkpoints import KEEP_ALL, flip, listing, rewound, step_of

RUN_FILES = {".paramux-lock", "checkpoints", "job.yaml", "metrics.jsonl"}
RUN_FILES |= {"report.html", "summary.json", "events.out.tfevents.paramux"}
ENDLESS = ["--epochs", 10**5]


def test_overwrite_keeps_the_old_run_when_the_new_job_fails(job):
    train(*job)
    shutil.copytree("run", "damaged")
    flip(checkpoints("damaged")[0] / "rows-0")
    lines = pathlib.Path(clicks("late.csv", 40000)).read_text().splitlines()
    lines[2300] += ",surplus"  # in a block that the sample leaves out
    write("late.csv", lines)
    before = contents("run")
    for flags, message in [
        (["--data", "late.csv", "--label", "clicked", "--no-shuffle"], "late.csv:2301"),
        ([*job, "--init-from", "damaged"], "is damaged"),
        ([*job, "--trace", "nowhere/trace.json"], "cannot create the trace"),
        ([*job, "--optimizer", "sgd", "--lr", 1e30], "--lr"),
    ]:
        assert message in refusal("train", *flags, "--out", "run", "--overwrite")
        assert contents("run") == before
        assert set(os.listdir("run")) == RUN_FILES


def test_a_killed_overwrite_leaves_the_old_run_and_is_restarted(job, start):
    old = digest(*job)
    expected = predict("train.csv")
    for flags in (["run/job.yaml"], [*job, "--seed", 1, "--out", "run", "--overwrite"]):
        worker = start(command("train", *job, "--seed", 1, *ENDLESS, "--out", "run", "--overwrite"))
        await_step(worker, 1, "run/.paramux-next")
        worker.kill()
        worker.wait()
        assert predict("train.csv") == expected
        run(command("train", *flags, "--resume"))
        assert set(os.listdir("run")) == RUN_FILES
        assert (summary()["model_digest"] == old) == (len(flags) == 1)
    assert summary()["model_digest"] == digest(*job, "--seed", 1, out="calm")


@pytest.mark.optimised_only
def test_a_kill_at_any_moment_of_the_changeover_leaves_one_whole_run(job):
    if not can_trace():
        pytest.skip("strace is missing, or may not trace")
    old_job = [*job, "--model", "lr", "--epochs", 1]
    new_job = [*old_job, "--seed", 1, "--loop-steps", 50, "--checkpoint-every", 50]
    digests = digest(*old_job, out="old"), digest(*new_job, out="new")
    words = command("train", *new_job, "--out", "run", "--overwrite")
    survivors = []
    for count in itertools.count(1):
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree("old", "run")
        killer = ["strace", "-o", "calls", "-e", f"inject=/^rename:signal=KILL:when={count}"]
        if subprocess.run(killer + words, capture_output=True, timeout=LIMIT).returncode == 0:
            break
        assert "whole, digest" in run(command("inspect", "run")).stdout
        shutil.rmtree("copy", ignore_errors=True)
        shutil.copytree("run", "copy")
        run(command("train", "copy/job.yaml", "--resume"))
        survivors.append(digests.index(summary("copy")["model_digest"]))
        assert digest(*new_job, "--resume") == digests[1]
        assert [loop["loss"] for loop in loops()] == [loop["loss"] for loop in loops("new")]
        assert set(os.listdir("run")) == set(os.listdir("copy")) == RUN_FILES
    assert survivors == sorted(survivors)
    assert survivors.count(0) >= 3 <= survivors.count(1)


@pytest.mark.parametrize("flags", [["--resume"], ["--overwrite"], ["--resume", "--overwrite"]])
def test_a_folder_that_is_no_run_is_left_alone(job, flags):
    write("job.yaml", ["data: train.csv  # mine", "label: clicked"])
    write("report.html", ["mine"])
    pathlib.Path("checkpoints").mkdir()
    write("checkpoints/epoch-3.pt", ["another program's"])
    before = contents(".")
    assert "no run" in refusal("train", "job.yaml", "--out", ".", *flags)
    assert contents(".") == before


def test_the_job_file_of_a_copy_resumes_the_copy(sparse_job):
    expected = digest(*sparse_job, *KEEP_ALL, out="whole")
    before = contents("whole")
    rewound(100, out="copy")
    assert "its out names another" in refusal("train", "copy/job.yaml", "--overwrite")
    os.chdir("copy")
    run(command("train", "job.yaml", "--resume", "--keep", 1))
    os.chdir("..")
    assert summary("copy")["model_digest"] == expected
    assert len(checkpoints("copy")) == 1
    assert contents("whole") == before


def test_the_job_file_of_an_earlier_release_resumes_its_own_folder():
    fixture = ROOT / "tests/fixtures/v3-stopped-run"
    for name in ("run", "copy"):
        shutil.copytree(fixture / "run", name)
    assert "\nout: run\n" in pathlib.Path("copy/job.yaml").read_text()
    before = contents("run")
    words = ["train", "copy/job.yaml", "--data", fixture / "data", "--resume"]
    assert "--init-from was not given" in refusal(*words, "--init-from", "run")
    assert "resuming at step 8 " in run(command(*words)).stderr
    assert summary("copy")["steps"] > 8
    assert contents("run") == before


def test_an_imported_model_resumes_from_any_folder_and_without_its_file():
    helper = pytest.importorskip("onnx.helper")
    weights = helper.make_tensor("w", 1, [2, 1], [0.1, 0.2])
    ends = [helper.make_tensor_value_info(name, 1, ["n", n]) for name, n in [("x", 2), ("y", 1)]]
    product = helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = helper.make_graph([product], "net", ends[:1], ends[1:], [weights])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)])
    pathlib.Path("net.onnx").write_bytes(model.SerializeToString())
    data = write("a.csv", ["label,a,b", *(f"{i % 2},{i % 7},{i % 2 + i % 3}" for i in range(200))])
    job = ["--data", data, "--model", "net.onnx"]
    expected = digest(*job, "--epochs", 3, out="whole")
    train(*job, "--epochs", 1)
    pathlib.Path("elsewhere").mkdir()
    run(command("train", "../run/job.yaml", "--resume", "--epochs", 2), cwd="elsewhere")
    assert not os.listdir("elsewhere")
    pathlib.Path("net.onnx").rename("moved.onnx")
    assert digest("run/job.yaml", "--resume", "--epochs", 3) == expected
    train("--data", data, "--init-from", "run", "--model", "moved.onnx", out="next")
    run(command("train", "../next/job.yaml", "--resume"), cwd="elsewhere")
    model.graph.initializer[0].float_data[0] = 1
    pathlib.Path("other.onnx").write_bytes(model.SerializeToString())
    other = ["--data", data, "--init-from", "run", "--model", "other.onnx"]
    assert "other.onnx has changed" in refusal("train", *other)


@pytest.mark.parametrize("name", ["manifest", "rows-0"])
def test_a_checkpoint_that_cannot_be_read_is_not_taken_for_damaged(job, name):
    """A link to itself fails to open for root too, as a file without permission does for others."""
    expected = digest(*job)
    path = checkpoints()[0] / name
    path.rename("aside")
    path.symlink_to(name)
    assert "may be whole" in refusal("train", "run/job.yaml", "--resume", status=1)
    pathlib.Path("aside").replace(path)
    assert summary()["model_digest"] == expected
    assert listing().popitem()[1][-1] == expected


@pytest.mark.parametrize("workers", [0, 2])
def test_a_damaged_best_model_does_not_take_the_whole_ones_with_it(sparse_job, start, workers):
    job = [*sparse_job, "--lr", 0.01, "--eval-split", 0.2, "--eval-every", 50, "--epochs", 50]
    job += ["--patience", 10**6, "--checkpoint-every", 10, "--keep", 1000]
    worker = start(command("train", *job, "--out", "run", workers=workers))
    await_step(worker, 600)
    worker.send_signal(signal.SIGUSR1)
    last_words(worker, 75)
    best = min((loop for loop in loops() if "eval" in loop), key=lambda loop: loop["eval"]["loss"])
    flip(pathlib.Path(f"run/checkpoints/step-{best['steps']:012}/rows-0"))
    whole = {step for step, row in listing(status=2).items() if "unusable:" not in row}
    assert max(whole) > best["steps"]
    epochs = max(whole) // 200 + 1
    result = train(*job, "--resume", "--epochs", epochs, workers=workers)
    assert "warning: the best model is lost" in result["log"]
    found = listing(status=2)
    assert whole < set(found)
    assert found[result["steps"]][-1] == result["model_digest"]
    assert result["eval"] == loops()[-1]["eval"]
    assert len(predict("tail.csv")) == 11990


def test_resume_refuses_another_init_from(job):
    for seed, name in enumerate(["first", "second"]):
        train(*job, "--seed", seed, "--dim", 3, "--epochs", 1, out=name)
    again = ["--data", "train.csv", "--out", "run", "--resume"]
    expected = digest("--data", "train.csv", "--init-from", "first")
    assert "first, and is now" in refusal("train", *again, "--init-from", "second")
    assert "was not given" in refusal(
        "train", "first/job.yaml", "--resume", "--init-from", "second"
    )
    pathlib.Path("first").rename("moved")
    assert digest(*again, "--init-from", "moved") == digest(*again) == expected
    train(*job, out="first")
    assert "now holds another model" in train(*again, "--init-from", "first")["log"]


def test_init_from_remembers_what_a_job_left_out(job):
    columns = ["--label", "clicked", "--ignore", "device", "--cross", "user_id+item"]
    data = ["--data", "train.csv", "--epochs", 1]
    train(*data, *columns, out="monday")
    train(*data, "--init-from", "monday", out="tuesday")
    train("tuesday/job.yaml", "--resume", "--epochs", 2, out="tuesday")
    assert "warning" not in train(*data, *columns, "--init-from", "tuesday")["log"]
    later = [*data, "--init-from", "tuesday"]
    assert "ignored (1): device" in train(*later)["log"]
    assert "--cross was user_id+item, and is now" in refusal(
        "train", *later, "--cross", "item+price"
    )
    assert "cannot change to categorical" in refusal("train", *later, "--categorical", "price")


def test_a_setting_that_an_earlier_release_may_have_forgotten_is_not_refused():
    fixture = ROOT / "tests/fixtures/v3-stopped-run"
    job = ["--data", fixture / "data", "--label", "label", "--epochs", 1, "--init-from"]
    assert "has no record of --label" in train(*job, fixture / "run", out="next")["log"]
    assert "has no record of --label" in train(*job, "next")["log"]


def test_ctrl_c_saves_when_the_reader_of_the_log_has_gone(sparse_job, start):
    worker = start(command("train", *sparse_job, "--epochs", 10**5, "--out", "run"))
    await_step(worker, 10)
    worker.stderr.close()
    worker.send_signal(signal.SIGINT)
    assert worker.wait(LIMIT) == 75
    assert list(listing()) == [loops()[-1]["steps"]]


def test_predict_ends_quietly_when_its_reader_has_gone(job, start):
    train(*job)
    worker = start(command("predict", "--from", "run", "--data", *["train.csv"] * 20))
    worker.stdout.close()
    assert worker.wait(LIMIT) == -signal.SIGPIPE
    assert "cannot" not in worker.stderr.read()


def test_predict_outlives_the_checkpoints_that_it_has_opened(sparse_job, start):
    """It opens the model, then its data, and only then loads the rows."""
    train(*sparse_job, *KEEP_ALL, out="whole")
    rewound(30)
    expected = predict("tail.csv")
    os.mkfifo("rows")
    worker = start(command("predict", "--from", "run", "--data", "rows"))
    with open("rows", "w") as rows:
        shutil.rmtree("run")
        rows.write(pathlib.Path("tail.csv").read_text())
    found, log = worker.communicate(timeout=LIMIT)
    assert found.splitlines() == expected, log


@pytest.mark.optimised_only
def test_a_run_can_be_read_while_it_is_pruned(sparse_job, start):
    often = ["--loop-steps", 1, "--checkpoint-every", 1, "--keep", 1]
    worker = start(command("train", *sparse_job, *ENDLESS, *often, "--out", "run"))
    wait_for(checkpoints)
    for _ in range(int(os.environ.get("PARAMUX_TRIALS", 5))):
        assert len(predict("tail.csv")) == 11990
        run(command("export", "--from", "run", "--to", "m.safetensors"))
        assert listing()
    assert worker.poll() is None
    assert step_of(wait_for(checkpoints)[-1]) > 20


@pytest.mark.parametrize("flag", ["--resume", "--overwrite"])
def test_an_edited_job_file_in_a_copy_leaves_the_original_alone(job, flag):
    train(*job, "--epochs", 1, out="original")
    before = contents("original")
    shutil.copytree("original", "copy")
    shutil.copy("copy/job.yaml", "copy/tuned.yaml")
    tuned = ["train", "copy/tuned.yaml", "--epochs", 2, flag]
    for _ in range(2):  # the second time, the copy's own job file no longer names the original
        assert "its out names another" in refusal(*tuned)
        run(command(*tuned, "--out", "copy"))
    assert contents("original") == before


def test_an_output_replaces_neither_an_input_nor_a_checkpoint(job):
    train(*job, "--epochs", 1)
    manifest = checkpoints()[0] / "manifest"
    pathlib.Path("link").symlink_to(manifest)
    run(command("export", "--from", "run", "--to", "m.onnx"))
    write("mine.yaml", ["label: clicked"])
    clicks("held.csv", 100)
    before = contents(".")
    for *words, message in [
        ("train", *job, "--trace", "./train.csv", "an input"),
        ("train", "--data", "t*.csv", "--trace", "train.csv", "an input"),
        ("train", *job, "--eval", "held.csv", "--trace", "held.csv", "an input"),
        ("train", "mine.yaml", *job, "--trace", "mine.yaml", "an input"),
        ("train", *job, "--model", "m.onnx", "--trace", "m.onnx", "an input"),
        ("encode", "--from", "run", "--data", "train.csv", "--to", "train.csv", "an input"),
        ("run", "m.onnx", "--to", "m.onnx", "an input"),
        ("train", *job, "--init-from", "run", "--trace", manifest, "in a checkpoint"),
        ("train", *job, "--trace", "link", "in a checkpoint"),
        ("train", *job, "--dump-tensors", manifest.parent / "dump", "in a checkpoint"),
        ("encode", "--from", "run", "--data", "train.csv", "--to", manifest, "in a checkpoint"),
    ]:
        assert message in refusal(*words)
        assert contents(".") == before


@pytest.mark.parametrize("launched", [False, pytest.param(True, marks=pytest.mark.optimised_only)])
@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGUSR1])
def test_ctrl_c_calls_off_an_overwrite_and_a_request_to_save_does_not(job, start, blow, launched):
    train(*job)
    expected = predict("train.csv")
    words = ["train", *job, "--seed", 1, *ENDLESS, "--out", "run", "--overwrite"]
    worker = start([*LAUNCH, "--workers", 2, "--", *words] if launched else command(*words))
    await_step(worker, 1, "run/.paramux-next")
    worker.send_signal(blow)
    kept = "the run in run is kept" in last_words(worker, 75)
    assert kept == (predict("train.csv") == expected) == (blow == signal.SIGINT)


def test_predict_names_the_best_checkpoint_of_a_stopped_run(sparse_job, start):
    judged = ["--lr", 0.01, "--eval-split", 0.2, "--patience", 10**6]
    worker = start(command("train", *sparse_job, *judged, *ENDLESS, "--out", "run"))
    await_step(worker, 1000)
    worker.send_signal(signal.SIGINT)
    last_words(worker, 75)
    best = min((loop for loop in loops() if "eval" in loop), key=lambda loop: loop["eval"]["loss"])
    name = f"step-{best['steps']:012}"
    assert pathlib.Path("run/checkpoints", name) in checkpoints()[:-1]
    assert name in run(command("predict", "--from", "run", "--data", "tail.csv")).stderr
