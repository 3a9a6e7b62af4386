"""The scheduler's passes, and the views inside a job."""

import json
import pathlib
import re

import numpy as np
import pytest
from harness import SERVER, command, digest, refusal, run, train, write


@pytest.mark.threaded
@pytest.mark.parametrize("data", ["csv", "libsvm"])
def test_no_pass_or_view_changes_the_model(job, data):
    if data == "libsvm":
        job = [
            "--data",
            write("a.svm", [f"{i % 3} {i % 70}:1" + " 99:2" * (i % 2) for i in range(3000)]),
        ]
    job += ["--hidden", "200,64", "--batch-size", 700, "--epochs", 2, "--threads", 4]
    expected = digest(*job)
    for passes in ["prune", "fuse", "batch", "plan", "prune,batch,plan", "all"]:
        assert digest(*job, "--skip-passes", passes) == expected
    assert digest(*job, "--check-numerics", "--dump-tensors", "t", "--trace", "t.json") == expected


def graph(*args, **where):
    return run(command("graph", *args, **where)).stdout


@pytest.mark.parametrize("form", ["text", "json", "dot"])
def test_dumps_are_stable_and_start_nothing(job, form):
    shown = graph(*job, "--dump", form)
    assert graph(*job, "--dump", form, "--threads", 3) == shown
    assert graph(*job, "--dump", form, "--skip-passes", "all") != shown
    assert re.search(r"lower.bound\D*[1-9]", shown)
    assert not pathlib.Path("runs").exists()
    served = run([SERVER, "graph", "--threads", 3, "--dump", form]).stdout
    assert all(name in served for name in ("mux recv", "shard 2", "mux send"))
    if form == "dot":
        assert re.search(r">matmul\.\d+<", run(["dot", "-Tsvg"], input=shown).stdout)
        assert "shard 2" in run(["dot", "-Tsvg"], input=served).stdout


@pytest.mark.parametrize("model", ["lr", "fm", "mlp", "deepfm"])
def test_the_passes_save_messages_and_memory(job, model):
    job += ["--model", model, "--batch-size", 1024, "--dump", "json"]
    before, after = json.loads(graph(*job, "--skip-passes", "all")), json.loads(graph(*job))
    assert before["messages"] == len(before["arrows"]) > 3 * after["messages"]
    assert before["mailboxes"] == len(before["actors"]) > 2 * after["mailboxes"]
    assert after["lower_bound_bytes"] <= after["arena_bytes"] <= 1.1 * after["lower_bound_bytes"]
    assert after["arena_bytes"] < before["arena_bytes"]


def test_the_graph_is_that_of_one_workers_share(job):
    assert "labels: f32[50,1]" in graph(*job, "--batch-size", 100, workers=2)


def test_dumped_tensors_are_the_steps_own(job):
    train(
        *job,
        "--model",
        "mlp",
        "--batch-size",
        64,
        "--dump-tensors",
        "t",
        "--dump-step",
        3,
        workers=2,
    )
    for worker in ("worker-0", "worker-1"):
        found = {path.stem: np.load(path) for path in pathlib.Path("t", worker).iterdir()}
        (x,) = (value for name, value in found.items() if name.startswith("embed."))
        assert np.array_equal(x[:, :16], found["id_table"][found["ids"][::4, 0]])
        layer = min(
            (name for name in found if name.startswith("matmul.")), key=lambda name: int(name[7:])
        )
        expected = np.maximum(x @ found["hidden1.weight"] + found["hidden1.bias"], 0)
        assert found[layer].shape == (32, 128)
        assert np.allclose(found[layer], expected, atol=1e-6)
        assert found["hidden1.bias"].any()  # two steps have moved it
        assert found["keys"].dtype == np.uint64
    assert "the job has only" in refusal("train", *job, "--dump-tensors", "t", "--dump-step", 10**6)


def test_check_numerics_names_where_the_trouble_starts(job):
    job += ["--model", "mlp", "--optimizer", "sgd", "--lr", 1e20, "--check-numerics"]
    step, name = re.search(r'step (\d+): "(.*?)" is the first', refusal("train", *job)).groups()
    refusal("train", *job, "--dump-tensors", "t", "--dump-step", step)
    paths = pathlib.Path("t/worker-0").iterdir()
    assert [path.stem for path in paths if not np.isfinite(np.load(path)).all()] == [name]


def time_table(log):
    rows = re.findall(r"  (input|compute|network wait|server) +([\d.]+) s +(\d+)%", log)
    return {name: (float(seconds), int(share)) for name, seconds, share in rows}


def test_one_trace_has_all_workers_and_the_table_adds_up(job):
    summary = train(*job, "--batch-size", 300, "--epochs", 20, "--trace", "run/t.json", workers=2)
    spans = [
        e
        for e in json.loads(pathlib.Path("run/t.json").read_text())["traceEvents"]
        if e["ph"] == "X"
    ]
    for worker in (0, 1):
        mine = [span for span in spans if span["pid"] == worker]
        assert sum(span["name"] == "prepare" for span in mine) == summary["steps"]
        assert {"reader", "kernel", "send", "recv", "shard", "wait"} <= {
            span["cat"] for span in mine
        }
    table = time_table(summary["log"])
    assert list(table) == ["input", "compute", "network wait", "server"]
    assert sum(share for _, share in table.values()) == pytest.approx(100, abs=2)
    assert all(seconds > 0 for seconds, _ in table.values())
    assert sum(seconds for seconds, _ in table.values()) <= summary["train_seconds"] + 0.01
    assert "cannot create the trace" in refusal("train", *job, "--trace", "no/such/folder")
