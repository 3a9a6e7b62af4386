"""The defaults give good models."""

import math
import pathlib
import random

import pytest
from harness import clicks, train, write

MODELS = ["lr", "fm", "mlp", "deepfm", "wide-deep", "dcn", "dlrm"]


@pytest.mark.optimised_only
def test_fashion_mnist():
    images = pathlib.Path("/usr/share/datasets/fashion-mnist")
    if not images.exists():
        pytest.skip("the package dataset-fashion-mnist is not installed")
    data = [
        "--data",
        images / "train-images-idx3-ubyte.gz",
        "--eval",
        images / "t10k-images-idx3-ubyte.gz",
    ]
    settings = (
        "--model mlp --hidden 256,128 --optimizer adam --lr 1e-3 --batch-size 128 --epochs 10"
    )
    summary = train(*data, *settings.split(), workers=2)
    assert (summary["rows_trained"], summary["eval"]["rows"]) == (600000, 10000)
    assert summary["eval"]["accuracy"] >= 0.875


@pytest.mark.parametrize(
    ("training", "held_out", "model", "rows", "auc"),
    [
        ("a9a/a9a", "a9a/a9a.t", "lr", 16281, 0.900),
        ("a9a/a9a", "a9a/a9a.t", "fm", 16281, 0.900),
        *(("criteo/train.tsv", "criteo/test.tsv", model, 10902, 0.745) for model in MODELS),
    ],
)
@pytest.mark.optimised_only
def test_public_data(real_data, training, held_out, model, rows, auc):
    data = ["--data", real_data / training, "--eval", real_data / held_out]
    metrics = train(*data, "--model", model, workers=2)["eval"]
    assert metrics["rows"] == rows
    assert metrics["auc"] >= auc


def test_adult(real_data):
    data = ["--data", real_data / "adult/adult.data", "--eval", real_data / "adult/adult.test"]
    label = ["--label", 15, "--positive", ">50K,>50K."]
    assert train(*data, *label, "--model", "deepfm", workers=2)["eval"]["auc"] >= 0.915


@pytest.mark.parametrize(
    ("model", "low", "high"),
    [("lr", 0.5, 0.6), ("fm", 0.85, 1), ("deepfm", 0.85, 1)],
)
def test_planted_interaction(model, low, high):
    data = ["--data", clicks("a.csv", 60000), "--eval", clicks("b.csv", 5000, seed=2)]
    assert (
        low < train(*data, "--label", "clicked", "--model", model, workers=2)["eval"]["auc"] < high
    )


def houses(name, count, scale):
    dice = random.Random(name)
    rows = ["price,town,rooms"]
    for _ in range(count):
        town, rooms = dice.randrange(20), dice.uniform(1, 9)
        price = 3 + math.sin(town) / 2 + rooms / 5 + dice.gauss(0, 0.1)
        rows.append(f"{price * scale!r},t{town},{rooms:.2f}")
    return write(name, rows)


@pytest.mark.parametrize("model", MODELS)
def test_regression_works_at_any_scale(model):
    errors = []
    for scale in (1, 100000):
        data = ["--data", houses("a.csv", 20000, scale), "--eval", houses("b.csv", 2000, scale)]
        errors.append(
            train(*data, "--label", "price", "--model", model, workers=2)["eval"]["rmse"] / scale
        )
    # The noise is 0.1, and the label's deviation 0.6. dlrm sees a town only through products.
    assert errors[0] < (0.13 if model == "dlrm" else 0.115)
    assert errors[1] == pytest.approx(errors[0], rel=0.01)


@pytest.mark.parametrize("model", MODELS[1:])
def test_classes_that_depend_on_a_pair(model):
    dice = random.Random(1)
    pairs = [(dice.randrange(6), dice.randrange(6)) for _ in range(30000)]
    write("a.csv", ["label,a,b"] + [f"{'xyz'[(a + b) % 3]},a{a},b{b}" for a, b in pairs])
    assert train("--data", "a.csv", "--eval", "a.csv", "--model", model)["eval"]["accuracy"] == 1


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adagrad", "adam", "ftrl"])
def test_each_optimizer_learns_at_its_default_rate(optimizer):
    data = ["--data", houses("a.csv", 20000, 1), "--eval", houses("b.csv", 2000, 1)]
    assert (
        train(*data, "--label", "price", "--optimizer", optimizer, "--epochs", 10)["eval"]["rmse"]
        < 0.15
    )
