"""predict --output."""

import numpy as np
import pytest
from events import printed
from graphs import FLOAT, INT64, Net, trained_weights
from harness import clicks, refusal, train, write

PREDICT = ["predict", "--from", "run", "--data"]
LARGE = 2**40 + 1  # no float holds it


@pytest.fixture
def rows():
    """Trains a model with outputs of every kind, on more rows than a batch of predict has."""
    net = Net()
    x, ids, y = net.input("x", FLOAT, 1), net.input("id", INT64), net.input("y", FLOAT, 1)
    vector = net.Mul(net.Gather(net.weight(5, 4, name="table"), ids), x)
    logit = net.ReduceSum(vector, [1])
    errors = net.Pow(net.Sub(logit, y), 2.0)
    first = net.Unsqueeze(net.Gather(ids, 0), [0])
    net.save(
        p=net.Sigmoid(logit),
        square=net.Reshape(vector, [-1, 2, 2]),
        code=net.Add(ids, LARGE),
        above=net.Greater(x, 0.0),
        same=x,
        errors=errors,
        loss=net.ReduceMean(errors, keepdims=0),
        pairs=net.MatMul(x, net.Transpose(x)),
        ragged=net.Slice(net.Concat(vector, x, axis=1), [0], first, [1]),
    )
    found = np.array([(i % 7 - 3, i % 5, i % 2) for i in range(1, 1100)])
    write("rows.csv", ["x,id,y", *(",".join(map(str, row)) for row in found)])
    train("--model", "net.onnx", "--data", "rows.csv", "--loss", "loss", "--no-scale")
    return found.T


def test_each_item_of_the_named_outputs_is_a_column(rows):
    x, ids, y = rows
    names = "code,square,above,errors,same,p,code"
    found = np.array(printed(*PREDICT, "rows.csv", "--output", names, "--carry", "y", workers=2))
    vector = trained_weights()["table"][ids] * x[:, None]
    errors = (vector.sum(1) - y) ** 2
    wanted = np.column_stack([vector, x > 0, errors, x])
    assert found[:, [0, 1, -1]].astype(int).T.tolist() == [[*y], *[[*ids + LARGE]] * 2]
    assert found[:, 2:-2].astype(float) == pytest.approx(wanted, abs=1e-5)
    assert found[:, -2:-1].tolist() == printed(*PREDICT, "rows.csv")
    unlabelled = write("new.csv", ["x,id", "-2,1"])
    assert printed(*PREDICT, unlabelled, "--output", "square") == [found[0, 2:6].tolist()]


@pytest.mark.usefixtures("rows")
def test_an_output_that_cannot_be_printed_is_refused():
    for name, message in [
        ("p,vector", 'there is no output "vector"; the outputs are "p", "square"'),
        ("loss", '"loss" does not have the same number of items for each row'),
        ("pairs", '"pairs" does not have the same number'),
        ("ragged", '"ragged" does not have the same number'),
    ]:
        assert f"--output: {message}" in refusal(*PREDICT, "rows.csv", "--output", name)
    unlabelled = write("new.csv", ["x,id", "1,1"])
    assert "new.csv lacks" in refusal(*PREDICT, unlabelled, "--output", "errors")
    train("--data", clicks("clicks.csv", 99), "--label", "clicked", "--model", "lr", "--epochs", 1)
    assert "is for an imported model" in refusal(*PREDICT, "clicks.csv", "--output", "p")
