"""Schedules, clipping, dropout, early stopping, and the report."""

import html.parser
import math
import pathlib
import shutil

import numpy
import pytest
from harness import (
    checkpoints,
    clicks,
    command,
    digest,
    loops,
    predict,
    refusal,
    run,
    summary,
    train,
    write,
)

ROWS = [(0, 1, 1.0), (1, 2, 1.5), (1, 1, 0.5), (0, 2, 0.5)]


@pytest.mark.parametrize(
    ("flags", "factor", "clip"),
    [
        (["--warmup", 4], lambda s: min((s + 1) / 4, 1), math.inf),
        (["--decay", "linear"], lambda s: 1 - s / 10, math.inf),
        (
            ["--warmup", 2, "--decay", "cosine"],
            lambda s: min((s + 1) / 2, (1 + math.cos(math.pi * max(s - 2, 0) / 8)) / 2),
            math.inf,
        ),
        (["--clip", 0.09], lambda _: 1, 0.09),
    ],
)
def test_each_step_has_its_rate_and_its_clipped_gradient(flags, factor, clip):
    weights = [0.0] * 3  # the bias, and one for each key

    def scores():
        return [1 / (1 + math.exp(-weights[0] - weights[key] * x)) for _, key, x in ROWS]

    for step in range(10):
        gradient = [0.0] * 3
        for p, (label, key, x) in zip(scores(), ROWS, strict=True):
            gradient[0] += (p - label) / 4
            gradient[key] += (p - label) * x / 4
        rate = 2 * factor(step) * min(1, clip / math.hypot(*gradient))
        weights = [w - rate * g for w, g in zip(weights, gradient, strict=True)]
    write("a.svm", [f"{label} {key}:{x}" for label, key, x in ROWS])
    train(
        "--data", "a.svm", "--model", "lr", "--optimizer", "sgd", "--lr", 2, "--epochs", 10, *flags
    )
    assert [float(line) for line in predict("a.svm")] == pytest.approx(scores(), abs=1e-6)


def test_dropout_drops_its_share_anew_each_step_and_never_in_evaluation(job):
    job += ["--dropout", 0.25, "--hidden", 200, "--batch-size", 300, "--eval", "train.csv"]
    masks = []
    for step in (1, 2):
        result = train(*job, "--dump-tensors", f"dump{step}", "--dump-step", step, workers=2)
        for worker in pathlib.Path(f"dump{step}").iterdir():
            forward = min(worker.glob("dropout.*"), key=lambda path: int(path.name.split(".")[1]))
            after, before = (
                numpy.load(path)
                for path in (forward, worker / f"matmul.{int(forward.name.split('.')[1]) - 1}.npy")
            )
            assert after[after != 0] == pytest.approx(before[after != 0] / 0.75, rel=1e-6)
            assert (after[before > 0] == 0).mean() == pytest.approx(0.25, abs=0.02)
            masks.append(numpy.where(before > 0, after == 0, numpy.nan))
    for other in masks[1:]:
        assert numpy.nanmean(masks[0] * other) == pytest.approx(0.25**2, abs=0.02)
    assert (
        f"loss {result['eval']['loss']:.6g}"
        in run(command("predict", "--from", "run", "--data", "train.csv")).stderr
    )
    assert "no hidden layers" in refusal("train", *job, "--model", "fm")


@pytest.mark.threaded
@pytest.mark.parametrize("model", ["wide-deep", "dcn", "dlrm"])
def test_every_training_option_resumes_to_the_same_bits(sparse_job, model):
    job = [*sparse_job, "--model", model, "--dropout", 0.1, "--clip", 0.05, "--warmup", 200]
    job += ["--decay", "cosine", "--eval-split", 0.1, "--checkpoint-every", 100, "--keep", 99]
    expected = digest(*job, "--threads", 1)
    for folder in checkpoints()[1:]:
        shutil.rmtree(folder)
    assert digest(*job, "--resume", "--threads", 3) == expected
    assert "--epochs was 2" in refusal("train", *job, "--out", "run", "--resume", "--epochs", 3)


@pytest.mark.parametrize(("epochs", "workers"), [(50, 0), (50, 2), (3, 0)])
def test_early_stopping_keeps_the_best_model(sparse_job, epochs, workers):
    job = [*sparse_job, "--lr", 0.01, "--eval-split", 0.2, "--eval-every", 50, "--epochs", epochs]
    job += ["--patience", 3 if epochs > 3 else 99, "--checkpoint-every", 10, "--keep", 1]
    result = train(*job, workers=workers)
    judged = [loop for loop in loops() if "eval" in loop]
    best = min(judged, key=lambda loop: loop["eval"]["loss"])
    assert judged.index(best) == len(judged) - 4 if epochs > 3 else judged[-1]["epoch"] == 3
    assert (result["steps"], result["eval"]) == (best["steps"], best["eval"])
    assert 0 < best["steps"] < judged[-1]["steps"]
    (kept,) = run(command("inspect", "run")).stdout.splitlines()[1:]
    assert kept.split()[:2] == [str(best["steps"]), "final"]
    assert kept.endswith(result["model_digest"])
    pathlib.Path("run/summary.json").unlink()
    assert "epoch" not in train(*job, "--resume", workers=workers)["log"].split("resuming")[1]
    assert summary() == {key: value for key, value in result.items() if key != "log"}
    assert loops()[-1] == judged[-1]


def test_early_stopping_needs_held_out_rows(job):
    assert "needs held-out rows" in refusal("train", *job, "--patience", 1)


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(pathlib.Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_names_stay_text():
    hostile = ["<script>alert(1)</script>", "<img src=x onerror='f()'>&amp;"]
    rows = pathlib.Path(clicks("a.csv", 3000)).read_text().splitlines()[1:]
    rows = [(hostile[0] if row[0] == "1" else "no") + row[1:] for row in rows]
    write("a.csv", [f"y,{hostile[1]},item,device,price", *rows])
    job = ["--data", "a.csv", "--label", "y", "--positive", hostile[0], "--eval-split", 0.3]
    result = train(*job, "--group", "device", "--loop-steps", 1, "--epochs", 9, out="<b>run")
    page = Page("<b>run/report.html")
    assert not page.tags & {"script", "img", "b", "link", "a"}
    assert not {name for name, _ in page.attributes} & {"src", "href", "onerror"}
    for text in [
        *hostile,
        "<b>run",
        f"{result['eval']['auc']:.4f}",
        result["model_digest"],
        "network wait",
    ]:
        assert text in page.text
    charts = [value for name, value in page.attributes if name == "aria-label"]
    assert [title.split(":")[0].split()[0] for title in charts] == [
        "Loss",
        "AUC",
        "Accuracy",
        "ROC",
        "Calibration",
        "Id",
        "Rows",
    ]
    paths = [value for name, value in page.attributes if name == "d"]
    assert not any("nan" in path or "inf" in path for path in paths)
    assert 200 < max(path.count("L") for path in paths) < 400
    assert (
        loops("<b>run")[0]["table_rows"] < loops("<b>run")[-1]["table_rows"] == result["table_rows"]
    )
