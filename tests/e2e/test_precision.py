"""--precision bf16."""

import os
import pathlib
import shutil

import numpy as np
import pytest
from graphs import FLOAT, Net, trained_weights
from harness import BIN, ROOT, checkpoints, command, digest, refusal, run, summary, train

BF16 = ["--precision", "bf16"]


@pytest.fixture
def wide(job):
    """Ten steps, whose products have several tiles."""
    model = ["--model", "mlp", "--hidden", "130,70", "--optimizer", "adam"]
    return [*job, *model, "--batch-size", 300, "--epochs", 1, "--loop-steps", 5]


def rounded(x):
    fraction, exponent = np.frexp(x.astype(np.float64))
    return np.ldexp(np.rint(fraction * 256), exponent - 8)


def test_the_model_differs_from_f32_but_not_by_threads(wide):
    wide += ["--eval", "train.csv"]
    plain, found = train(*wide), train(*wide, *BF16, "--threads", 1)
    assert plain["model_digest"] != found["model_digest"] == digest(*wide, *BF16, "--threads", 3)
    assert found["eval"]["loss"] == pytest.approx(plain["eval"]["loss"], rel=0.005)
    assert "bf16" not in plain["log"]
    assert "bf16 products" in found["log"]
    native = "avx512_bf16" in pathlib.Path("/proc/cpuinfo").read_text()
    assert found["log"].count("no faster here") == (not native)


def test_a_resume_inherits_the_precision_and_refuses_another(wide):
    wide += ["--checkpoint-every", 5]
    expected = digest(*wide, *BF16)
    shutil.rmtree(checkpoints()[-1])
    resume = ["train", *wide, "--out", "run", "--resume"]
    assert "--precision was bf16, and is now f32" in refusal(*resume, "--precision", "f32")
    assert "resuming at step 5 " in run(command(*resume)).stderr
    assert summary()["model_digest"] == expected
    assert "precision: bf16" in pathlib.Path("run/job.yaml").read_text()


def test_a_run_that_was_saved_without_a_precision_is_f32():
    fixture = ROOT / "tests/fixtures/v3-stopped-run"
    shutil.copytree(fixture / "run", "run")
    log = refusal("train", "run/job.yaml", "--data", fixture / "data", "--resume", *BF16)
    assert "--precision was f32, and is now bf16" in log


def test_the_portable_build_gives_the_same_bits_in_a_layer(wide):
    dumps = []
    for portable in "01":
        job = command("train", *wide, *BF16, "--dump-tensors", portable)
        run(job, env={**os.environ, "PARAMUX_PORTABLE": portable})
        found = pathlib.Path(portable, "worker-0").glob("matmul.*.npy")
        dumps.append(np.load(min(found, key=lambda path: int(path.stem[7:]))))
    assert dumps[0].shape == (300, 130)
    assert np.array_equal(*dumps)


def test_an_imported_model_trains_on_rounded_operands_and_is_evaluated_without():
    net, dice = Net(), np.random.default_rng(1)
    hidden = net.MatMul(net.input("x", FLOAT, 33), net.weight(33, 20, name="first"))
    hidden = net.Gemm(hidden, net.weight(17, 20, name="second"), transB=1)
    net.save(y=net.MatMul(hidden, net.weight(17, 1, name="last")))
    x, y = dice.normal(size=(48, 33)).astype("f4"), dice.normal(size=48).astype("f4")
    np.savez("rows.npz", x=x, label=y)
    job = ["--data", "rows.npz", "--eval", "rows.npz", "--model", "net.onnx", "--epochs", 1]
    job += ["--task", "regression", "--batch-size", 48, "--optimizer", "sgd", "--lr", 0.01]
    found = train(*job, *BF16)

    first, second, last = (net.weights[name] for name in ("first", "second", "last"))
    h1 = rounded(x) @ rounded(first)
    h2 = rounded(h1) @ rounded(second).T
    d2 = 2 * (h2 @ last - y[:, None]) @ last.T  # the last layer is too narrow for bf16
    d1 = rounded(d2) @ rounded(second)
    now = trained_weights()
    for name, a, b in (("first", x, d1), ("second", d2, h1)):
        step = 0.01 / 48 * rounded(a).T @ rounded(b)
        assert np.allclose(net.weights[name] - now[name], step, rtol=0, atol=1e-6)
    scores = x @ now["first"] @ now["second"].T @ now["last"]
    assert found["eval"]["loss"] == pytest.approx(np.mean((scores[:, 0] - y) ** 2), rel=1e-5)


def test_tune_takes_it_from_a_job_file(job):
    pathlib.Path("job.yaml").write_text("precision: bf16\nmodel: mlp\nhidden: 16\nepochs: 1\n")
    tune = command("tune", "job.yaml", *job, "--trials", 2, "--out", "run")
    log = run(tune, env={**os.environ, "PARAMUX_PORTABLE": "1"}).stderr
    assert "bf16 products" in log
    assert log.count("no faster here") == 1


@pytest.mark.optimised_only  # a sanitizer's library does not load into plain Python
def test_python_passes_it_on(px, job, monkeypatch):
    monkeypatch.setenv("PARAMUX_BIN", str(BIN))
    options = {"label": "clicked", "model": "mlp", "hidden": [16], "epochs": 1, "out": "run"}
    px.train("train.csv", precision="bf16", verbose=False, **options)
    assert "precision: bf16" in pathlib.Path("run/job.yaml").read_text()
