"""Training on a device. The test device runs the GPU's kernels, shuffled, behind a fence."""

import ctypes
import json
import os
import pathlib
import random
import shutil

import numpy as np
import onnx
import pytest
from events import job_of
from harness import (
    BIN,
    WORKER,
    await_step,
    checkpoints,
    clicks,
    command,
    digest,
    last_words,
    loops,
    predict,
    refusal,
    run,
    summary,
    train,
    write,
)
from onnx import TensorProto, helper, numpy_helper

MODELS = ["lr", "fm", "mlp", "wide-deep", "deepfm", "dcn", "dlrm"]
SMALL = ["--dim", 4, "--hidden", "16,8", "--batch-size", 64, "--epochs", 2]
ON_HOST = "operators on the host"
CUDA_MODULE = BIN / "../lib/paramux/libparamux-cuda.so"


@pytest.fixture
def job():
    data = ["--data", clicks("train.csv", 600), "--eval", clicks("eval.csv", 300, seed=2)]
    return [*data, "--label", "clicked", *SMALL]


def same_as_the_cpu(*job, **where):
    """Returns the device's run."""
    cpu, device = train(*job, out="cpu", **where), train(*job, "--device", "test", **where)
    assert "device: test" in device["log"]
    assert device["eval"]["loss"] == pytest.approx(cpu["eval"]["loss"], abs=1e-4)
    assert [it["loss"] for it in loops()] == pytest.approx(
        [it["loss"] for it in loops("cpu")], abs=1e-4
    )
    return device


@pytest.mark.parametrize("model", MODELS)
def test_the_models_from_lr_to_dlrm_reach_the_cpus_loss_with_no_operator_on_the_host(job, model):
    log = same_as_the_cpu(*job, "--model", model)["log"]
    assert ON_HOST not in log
    assert "copied to it" not in log


@pytest.mark.threaded
@pytest.mark.parametrize(
    "flags",
    [
        "--dropout 0.2 --clip 0.05 --min-count 2 --optimizer ftrl --threads 3",
        "--staleness 2 --wire bf16 --optimizer momentum --check-numerics --skip-passes all",
    ],
)
def test_so_does_a_job_with_the_controls_of_training(job, flags):
    assert ON_HOST not in same_as_the_cpu(*job, *flags.split())["log"]


@pytest.mark.parametrize("kind", ["din", "mmoe", "two-tower", "rank"])
def test_so_does_a_recommender_with_some_operators_on_the_host(kind):
    job = [*job_of(kind, 500), "--eval-split", 0.2, "--epochs", 1, "--batch-size", 64]
    assert ON_HOST in same_as_the_cpu(*job)["log"]


def test_so_do_lists_and_classes():
    dice = random.Random(1)
    tags = [[dice.randrange(30) for _ in range(dice.randrange(4))] for _ in range(300)]
    rows = [f"{'abc'[sum(it) % 3]},u{len(it)},{'|'.join(map(str, it))}" for it in tags]
    data = write("tags.csv", ["label,user,tags", *rows])
    job = ["--data", data, "--eval", data, "--list", "tags", "--clip", 1, *SMALL]
    assert ON_HOST not in same_as_the_cpu(*job)["log"]


def test_workers_take_the_hosts_devices_in_turn_and_may_have_no_rows(job):
    job += ["--batch-size", 599]
    assert "copied to it" in same_as_the_cpu(*job, workers=2)["log"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PARAMUX_TEST_FAULT", "turn")
        log = refusal("train", *job, "--device", "test", "--out", "other", workers=3)
    assert "worker 2 " in log
    assert "no device 2" in log


def test_an_operator_that_it_lacks_runs_on_the_host_and_the_log_says_so():
    dice = np.random.default_rng(1)
    x = dice.normal(size=(200, 5)).astype("f")
    np.savez("rows.npz", x=x, label=(x[:, 0] * x[:, 1] > 0).astype("i8"))
    shapes = {"first": (5, 8), "scale": (8,), "last": (8, 1)}
    nodes = [
        helper.make_node("MatMul", ["x", "first"], ["a"]),
        helper.make_node("Tanh", ["a"], ["b"]),
        helper.make_node("Max", ["b", "scale"], ["c"]),
        helper.make_node("MatMul", ["c", "last"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 5])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 1])],
        [numpy_helper.from_array(dice.normal(size=v).astype("f"), k) for k, v in shapes.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "net.onnx")
    job = ["--model", "net.onnx", "--data", "rows.npz", "--eval", "rows.npz", "--epochs", 3]
    log = same_as_the_cpu(*job, "--batch-size", 32)["log"]
    (line,) = [it for it in log.splitlines() if ON_HOST in it]
    assert "unary" in line
    assert "matmul" not in line

    # The host's operator and the dump both read `scale`, which lives on the device.
    train(*job, "--device", "test", "--dump-tensors", "dump", out="dumped")
    for weight in graph.initializer:
        assert np.array_equal(
            np.load(f"dump/worker-0/{weight.name}.npy"), numpy_helper.to_array(weight)
        )


def test_a_killed_job_ends_with_the_same_bits_and_its_checkpoint_moves_to_the_cpu(
    sparse_job, start
):
    job = [*sparse_job, "--epochs", 1, "--device", "test"]
    calm = digest(*job, "--threads", 1, out="calm")
    process = start(command("train", *job, "--checkpoint-every", 10, "--out", "run"))
    await_step(process, 40)
    process.kill()
    last_words(process, -9)
    assert checkpoints()
    shutil.copytree("run", "moved")
    run(command("train", "run/job.yaml", "--resume"))
    assert summary()["model_digest"] == calm
    assert (
        "device:"
        not in run(command("train", "moved/job.yaml", "--resume", "--device", "cpu")).stderr
    )
    moved, stayed = (list(map(float, predict("tail.csv", it))) for it in ("moved", "run"))
    assert moved == pytest.approx(stayed, abs=1e-3)


def test_divergence_stops_the_job(job):
    flags = ["--device", "test", "--optimizer", "sgd", "--lr", 1e20, "--sparse-lr", 0.1]
    log = refusal("train", *job, *flags, "--model", "mlp", "--out", "run")
    assert "is NaN or infinite, and was not applied" in log
    assert not checkpoints()


def bodies():
    text = (pathlib.Path(__file__).parents[2] / "worker/device/grid.h").read_text()
    return [word[2:-1] for word in text.split() if word.startswith("X(")]


def test_a_wrong_kernel_or_product_stops_the_job_before_it_trains(job, monkeypatch):
    assert len(bodies()) > 10
    for fault in ["product", *bodies()]:
        monkeypatch.setenv("PARAMUX_TEST_FAULT", fault)
        log = refusal("train", *job, "--device", "test", "--out", "run")
        assert "the test device fails its check" in log, fault
        assert not loops()


def test_running_out_of_its_memory_names_the_bytes(job, monkeypatch):
    monkeypatch.setenv("PARAMUX_TEST_FAULT", str(10 << 20))
    flags = ["--device", "test", "--hidden", "1000,1000", "--out", "run"]
    log = refusal("train", *job, *flags, status=1)
    assert "the test device is out of memory: 4" in log
    assert "more bytes" in log


def test_without_its_module_cuda_is_refused(job):
    os.mkdir("bin")
    lone = shutil.copy(WORKER, "bin")
    log = run([lone, "train", *job, "--device", "cuda", "--out", "run"], status=2).stderr
    assert "this build has no module for it" in log


@pytest.mark.optimised_only
def test_without_a_driver_or_a_gpu_cuda_says_which_is_missing(job, monkeypatch):
    if not CUDA_MODULE.exists():
        assert not shutil.which("nvcc") or "PARAMUX_CUDA:BOOL=OFF" in (
            (BIN / "../CMakeCache.txt").read_text()
        )
        pytest.skip("the module is built only where there is nvcc")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    try:
        ctypes.CDLL("libcuda.so.1")
        expected = "finds no GPU"
    except OSError:
        expected = "no NVIDIA driver"
    assert expected in refusal("train", *job, "--device", "cuda", "--out", "run")


def test_a_step_waits_for_the_device_only_for_what_the_host_needs(job):
    """The gradients of the embeddings, the loss, the update's outcome, and the step's end."""
    train(*job, "--device", "test", "--trace", "trace.json")
    events = json.loads(pathlib.Path("trace.json").read_text())
    events = events["traceEvents"] if isinstance(events, dict) else events
    downloads = {it["name"] for it in events if it.get("name", "").endswith(" to host")}
    assert sorted(name.split(".")[0].split()[0] for name in downloads) == [
        "loss",
        "moments_back",
        "update",
    ]
