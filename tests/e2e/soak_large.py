"""Past 4 GiB. These need about 23 GB of memory and 10 GB of disk."""

import math

import pytest
from harness import checkpoints, digest, predict, train, write


@pytest.fixture(autouse=True)
def _patience(monkeypatch):
    monkeypatch.setattr("harness.LIMIT", 900)


def test_a_table_past_4_gib():
    ids = 2_200_000
    write(
        "a.svm",
        [f"{i % 2} " + " ".join(f"{i * 10 + j}:1" for j in range(10)) for i in range(ids // 10)],
    )
    job = ["--data", "a.svm", "--model", "fm", "--dim", 255, "--batch-size", 1000, "--keep", 1]
    assert train(*job, "--epochs", 1)["table_rows"] == ids
    assert (checkpoints()[0] / "rows-0").stat().st_size > 2**32
    resumed = digest(*job, "--epochs", 2, "--resume")
    assert resumed == digest(*job, "--epochs", 2)


def test_a_tensor_past_4_gib():
    """The second layer's weights are one tensor of 32,800 by 32,800 floats."""
    write("a.csv", ["label,x", "0,1.5", "1,2.5", "0,0.5", "1,7.5"])
    job = ["--data", "a.csv", "--model", "mlp", "--buckets", 0, "--hidden", "32800,32800"]
    result = train(*job, "--optimizer", "sgd", "--lr", 1e-4, "--epochs", 1, "--eval", "a.csv")
    assert (checkpoints()[0] / "rows-0").stat().st_size > 2**32
    low, high, lower, higher = (float(line) for line in predict("a.csv"))
    loss = -sum(map(math.log, [1 - low, high, 1 - lower, higher])) / 4
    assert loss == pytest.approx(result["eval"]["loss"], rel=1e-6)
    assert len({low, high, lower, higher}) == 4
