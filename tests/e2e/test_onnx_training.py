"""Imported models in training: their data, their tables, and the promises of the built-in ones."""

import json
import random
import shutil

import numpy as np
import pytest
from graphs import FLOAT, INT64, Net, clicks_net, outputs_of, trained_weights
from harness import checkpoints, command, digest, predict, refusal, run, summary, train, write

SGD = ["--optimizer", "sgd", "--lr", 0.1, "--no-shuffle", "--epochs", 1]


def arrays(name="rows.npz", count=600, **changes):
    dice = np.random.default_rng(count)
    ids, x = dice.integers(0, 20, (count, 2)), dice.normal(3, 2, (count, 1))
    np.savez(name, **{"ids": ids, "x": x, "label": ids[:, 1] % 2, **changes})
    return name


def words(name="rows.csv", count=900, vocabulary=70):
    dice = random.Random(count)
    pairs = [(dice.randrange(vocabulary), dice.randrange(vocabulary)) for _ in range(count)]
    return write(name, ["label,user,price,item", *(f"{b % 2},u{a},{a},i{b}" for a, b in pairs)])


@pytest.fixture
def model():
    net, scores = clicks_net()
    return ["--model", net.save(scores=scores)]


def test_it_learns_and_says_what_it_trains(model):
    result = train(*model, "--data", arrays(), "--eval", arrays("new.npz", 300), "--epochs", 20)
    assert result["eval"]["auc"] > 0.99
    assert result["table_rows"] == 40
    for line in ("table: factors[20,4]", "table: first[20,1]", "running statistics: mean[9], var"):
        assert line in result["log"]
    assert predict("new.npz") == predict("new.npz", workers=2)


def test_a_step_is_plain_sgd_on_the_rows_that_it_names():
    net = Net()
    rows = net.Gather(net.weight(20, 1, name="table"), net.input("ids", INT64, 2))
    scores = net.Add(net.ReduceSum(rows, [1], keepdims=0), net.input("x", FLOAT, 1))
    ids, x, y = np.array([[1, 1], [2, -1], [1, 3]]), np.ones((3, 1)), np.array([0.5, 2.5, -1])
    np.savez("rows.npz", ids=ids, x=x, y=y)
    wanted = net.weights["table"][:, 0].copy()
    np.add.at(wanted, ids, -0.1 * 2 * (wanted[ids].sum(1) + 1 - y)[:, None] / 3)
    job = ["--model", net.save(scores=scores), "--data", "rows.npz", "--label", "y", *SGD]
    for workers in (0, 4):  # one of the four has no row
        train(*job, workers=workers)
        np.testing.assert_allclose(trained_weights()["table"][:, 0], wanted, atol=1e-6)


def test_running_statistics_follow_the_data_and_frozen_weights_stay(model):
    log = train(*model, "--data", arrays(), "--freeze", "fac*,scale", "--epochs", 9)["log"]
    assert "frozen: factors[20,4], scale[9]" in log
    start, after = clicks_net()[0].weights, trained_weights()
    assert {name for name in start if (start[name] == after[name]).all()} == {"factors", "scale"}
    assert (after["mean"][8], after["var"][8]) == pytest.approx((3, 4), rel=0.2)
    assert 'Did you mean "scale"' in refusal("train", *model, "--data", "rows.npz", "--freeze=scal")


@pytest.mark.threaded
@pytest.mark.parametrize("data", [arrays, words])
def test_the_same_bits_on_any_threads_and_servers_and_after_a_resume(model, data):
    job = [*model, "--data", data(), "--epochs", 2, "--batch-size", 100, "--loop-steps", 4]
    wanted = digest(*job, "--threads", 1)
    assert digest(*job, "--threads", 3, "--checkpoint-every", 4, "--keep", 9) == wanted
    for later in checkpoints()[2:]:
        shutil.rmtree(later)
    assert "resuming at step" in run(command("train", *job, "--out", "run", "--resume")).stderr
    assert summary()["model_digest"] == wanted


def test_the_same_bits_with_dedicated_servers_and_other_bits_with_another_seed(model):
    job = [*model, "--data", words(), "--no-shuffle", "--min-count", 2, "--clip", 1]
    assert digest(*job, workers=2) == digest(*job, workers=2, servers=3)
    job = [*model, "--data", arrays(), "--no-shuffle"]
    assert digest(*job) != digest(*job, "--seed", 5)  # dropout alone draws


def test_a_changed_model_is_not_resumed_but_a_run_goes_on_without_its_file(model):
    job = [*model, "--data", arrays()]
    train(*job, "--epochs", 1)
    net, scores = clicks_net(21)
    net.save(scores=scores)
    assert "net.onnx has changed" in refusal("train", *job, "--out", "run", "--resume")
    assert train("--init-from", "run", "--data", arrays(count=200), out="next")["table_rows"] == 40


def test_text_makes_a_table_grow_and_whole_numbers_index_it(model):
    result = train(*model, "--data", words(), "--input", "ids=user,item", "--input", "x=price")
    assert result["table_rows"] == 3 * 70
    assert "growing table: factors" in result["log"]
    write("few.csv", ["label,a,b,x", *(f"{i % 2},{i % 20},{i % 7},{i / 3}" for i in range(99))])
    assert train(*model, "--data", "few.csv", "--input", "ids=a,b")["table_rows"] == 40
    write("new.csv", ["a,b,x", "1,2,3", "1,20,3"])
    message = refusal("predict", "--from", "run", "--data", "new.csv")
    assert "new.csv:3" in message
    assert "is 20, but its table has 20 rows" in message


def test_a_loss_of_its_own_needs_no_labels_to_predict():
    net = Net()
    guess = net.linear(net.input("x", FLOAT, 3), 3, 2)
    miss = net.Sub(guess, net.input("target", FLOAT, 2))
    net.save(guess=guess, loss=net.ReduceMean(net.Mul(miss, miss), keepdims=0))
    x = net.dice.normal(size=(500, 3))
    np.savez("rows.npz", x=x, target=x[:, :2] * [2, -3])
    job = ["--model", "net.onnx", "--data", "rows.npz", "--eval", "rows.npz", "--loss", "loss"]
    assert train(*job, *SGD[:4], "--epochs", 20)["eval"]["loss"] < 1e-6
    np.savez("new.npz", x=[[1, 1, 5]])
    assert [float(y) for y in predict("new.npz")[0].split(",")] == pytest.approx([2, -3], abs=0.01)
    assert 'the outputs are "guess", "loss"' in refusal("train", *job[:-1], "los")


def test_the_exporters_traps_are_warned_of():
    net = Net()
    zeros = net.weight(name="bias", start=np.zeros(3))
    x = net.Add(
        net.MatMul(net.input("x", FLOAT, 1), net.weight(1, 3, name="onnx::MatMul_7")), zeros
    )
    statistics = [net.weight(name=name, start=[1.0, 2, 3]) for name in ("mean", "var")]
    x = net.BatchNormalization(x, net.weight(3), zeros, *statistics)
    net.save(scores=net.linear(net.Mul(x, net.weight(name="val_3", start=0.5)), 3, 1))
    log = train("--model", "net.onnx", "--data", arrays())["log"]
    assert "constant: val_3" in log
    for warning in ("bias[3]: each may stand", "_7[1,3]: the exporter renamed", "evaluation mode"):
        assert warning in log


def test_trips_and_depth_have_limits():
    net = Net()
    trips = net.Squeeze(net.input("n", INT64))
    net.save(sum=net.loop(trips, 0, lambda body, i, total: body.Add(total, i)))
    assert outputs_of("net.onnx", n=[1000])["sum"] == 499500
    np.savez("many.npz", n=[2**40])
    assert "1000000" in refusal("run", "net.onnx", "--data", "many.npz", "--to", "out.npz")

    def nest(net, depth):
        inner = lambda side: nest(side, depth - 1) if depth > 1 else side.Neg(trips)  # noqa: E731
        return net.branch(net.Greater(trips, 0), inner, lambda side: side.Abs(trips))

    assert outputs_of(net.save(y=nest(net, 8)), n=[5])["y"] == -5
    message = refusal("run", net.save(y=nest(net, 9)), "--data", "many.npz", "--to", "out.npz")
    assert "nested more than 8 deep" in message


def test_dumps_show_the_bodies_and_the_passes_change_nothing():
    net = Net()
    x, step = net.input("x", FLOAT, 1), net.weight(1, 1)
    trips = net.Cast(net.ReduceMax(x, keepdims=0), to=INT64)
    state = net.loop(trips, x, lambda body, _, state: body.Tanh(body.MatMul(state, step)))
    job = ["--model", net.save(scores=net.linear(state, 1, 1)), "--data", arrays()]
    shown = {
        form: run(command("graph", *job, "--dump", form)).stdout for form in ("text", "json", "dot")
    }
    for word in ("(switch)", "(gather)", "(entrance)", "(exit)", "(stack)", "partial", "iteration"):
        assert word in shown["text"]
    forward, backward = json.loads(shown["json"])["bodies"]
    assert backward["arena_bytes"] >= backward["lower_bound_bytes"] > forward["lower_bound_bytes"]
    assert [call["type"] for call in forward["calls"]] == ["branch-id", "branch-id", "loop-body"]
    drawing = run(["dot", "-Tsvg"], input=shown["dot"]).stdout
    assert all(f">{label}<" in drawing for label in ("call 0", "return", "repeat"))
    assert digest(*job) == digest(*job, "--skip-passes", "all", "--check-numerics")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ids": np.zeros((600, 3), int)}, '"ids" is i64[600,3], but the model takes'),
        ({"ids": np.full((600, 2), 20)}, "is 20, but its table has 20 rows"),
        ({"ids": np.full((600, 2), 0.5)}, "holds fractions"),
        ({"x": np.zeros((599, 1))}, "first axis of every array"),
        ({"x": np.full((600, 1), np.nan)}, "holds a NaN"),
        ({"label": np.array(["a"] * 600)}, "does not hold plain numbers"),
        ({"label": np.eye(600, 2)}, "one number for each row"),
    ],
)
def test_arrays_that_do_not_fit_are_named(model, changes, cause):
    assert cause in refusal("train", *model, "--data", arrays(**changes))


def test_however_arrays_were_saved_they_give_the_same_model(model):
    with np.load(arrays()) as rows:
        ids, x, label = rows["ids"], rows["x"], rows["label"]
    other = {"ids": np.asfortranarray(ids.astype(">u2")), "x": x[:, 0], "label": label == 1}
    np.savez_compressed("other.npz", extra=np.array(["text"]), **other)
    assert digest(*model, "--data", "other.npz") == digest(*model, "--data", "rows.npz")
