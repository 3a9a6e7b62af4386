"""What PyTorch would not train stays as it is, if the file shows it. Otherwise the job warns."""

import numpy as np
import onnx
import pytest
from graphs import FLOAT, INT64, Net, trained_weights
from harness import refusal, train

JOB = ["--model", "net.onnx", "--data", "rows.npz", "--optimizer", "sgd", "--lr", 0.1]
JOB += ["--epochs", 1]
OWN_LOSS, JOB = [*JOB, "--loss", "loss"], [*JOB, "--task", "regression"]
UNSURE = "warning: the file does not say"
IDS, X = np.array([[0, 1], [2, 0], [3, 3]]), np.array([[1.0], [-2], [0.5]])
Y = np.array([0.5, 2, -1])


@pytest.fixture
def net():
    np.savez("rows.npz", ids=IDS, x=X, label=Y)
    made = Net()
    made.input("ids", INT64, 2)
    made.input("x", FLOAT, 1)
    return made


def save(model, **marks):
    for tensor in model.graph.initializer:
        if tensor.name in marks:
            tensor.doc_string = f"paramux: {marks[tensor.name]}"
    onnx.save(model, "net.onnx")


def detach(net, x):
    y = net.Identity(x)
    net.nodes[-1].doc_string = "paramux: detach"
    return y


def changed(net):
    after = trained_weights()
    return {name for name, start in net.weights.items() if (start != after[name]).any()}


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize(
    ("start", "mark", "flags", "held"),
    [
        ([0, 0.1, 0.2, 0.3], None, [], [0]),
        ([0.4, 0.1, 0, 0.3], None, [], [2]),
        ([0, 0.1, 0, 0.3], None, [], []),
        ([0, 0.1, 0.2, 0.3], None, ["--train", "table"], []),
        ([0, 0.1, 0.2, 0.3], "trained", [], []),
        ([0, 0.1, 0.2, 0.3], "trained, padding_idx=3", [], [3]),
    ],
)
def test_lookups_give_the_padding_row_no_gradient(net, dense, start, mark, flags, held):
    table = net.weight(name="table", start=np.array(start)[:, None])
    scores = net.ReduceSum(net.Gather(table, "ids"), [1], keepdims=0)
    if dense:  # as with tied weights, the other reader still moves the row
        scores = net.Add(scores, net.Mul("x", net.ReduceSum(table)))
    save(net.model(scores=scores), **({"table": mark} if mark else {}))
    log = train(*JOB, *flags)["log"]
    start = np.array(start)
    slopes = 2 * (start[IDS].sum(1) + dense * X[:, 0] * start.sum() - Y) / 3
    gradient = np.zeros(4)
    np.add.at(gradient, IDS, slopes[:, None])
    gradient[held] = 0
    gradient += dense * slopes @ X
    assert trained_weights()["table"][:, 0] == pytest.approx(start - 0.1 * gradient, abs=1e-6)
    assert [row for row in range(4) if f"but for padding row {row}" in log] == held
    assert (UNSURE in log) == (mark is None)


def test_marks_say_what_is_trained(net):
    rows = net.ReduceSum(net.Gather(net.weight(4, 1, name="table"), "ids"), [1], keepdims=0)
    scaled = net.Mul(net.Add("x", net.weight(1, name="shift")), net.weight(1, name="const_gain"))
    model = net.model(scores=net.Add(rows, scaled))
    save(model, table="frozen", shift="buffer", const_gain="trained")
    log = train(*JOB)["log"]
    for line in ("trained: const_gain[1];", "frozen: table[4,1]", "buffers: shift[1]"):
        assert line in log
    assert "warning" not in log
    assert changed(net) == {"const_gain"}
    train(*JOB, "--train", "shift", "--freeze", "const_gain")
    assert (trained_weights()["shift"] != net.weights["shift"]).all()
    for mark in ("frosen", "trained, padding_idx=4"):
        save(model, table=mark)
        assert f'"table" is marked "{mark}"' in refusal("train", *JOB)


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_no_gradient_passes_a_detach(net, in_a_loop):
    a, b = net.weight(name="a", start=[0.5]), net.weight(name="b", start=[2.0])

    def product(inside):
        return inside.Mul(inside.Mul("x", a), detach(inside, inside.Mul(a, b)))

    scores = net.loop(1, "x", lambda body, *_: product(body)) if in_a_loop else product(net)
    net.save(scores=scores)
    assert "no gradient reaches them: b[1]" in train(*JOB)["log"]
    after = trained_weights()
    assert after["a"] == pytest.approx(0.5 - 0.1 * 2 * (0.5 * X[:, 0] - Y) @ X / 3)
    assert after["b"] == 2


def with_notes(message, field, notes):
    """Appends `metadata_props` as bytes, since older releases of onnx lack that field."""
    whole = message.SerializeToString()
    for key, value in notes.items():
        entry = onnx.StringStringEntryProto(key=f"pkg.{key}", value=value).SerializeToString()
        assert len(entry) < 128
        tag = field << 3 | 2
        whole += bytes([tag, 1] if tag > 127 else [tag]) + bytes([len(entry)]) + entry
    message.ParseFromString(whole)


def test_the_dynamo_exporters_notes_name_buffers_and_a_lost_detach(net):
    kind, folded = "torch.export.graph_signature.InputSpec.kind", "onnxscript.optimizer.folded_from"
    notes = {
        "gain": {kind: "PARAMETER"},
        "pos": {kind: "BUFFER"},
        "plain": {kind: "CONSTANT_TENSOR"},
        "mul_1": {folded: "['pos', 'val_2']"},
        "mul_2": {folded: "['pos', 'gain']"},
    }
    model = net.model(scores=net.Sum("x", *(net.weight(1, name=name) for name in notes)))
    signature = {"torch.export.ExportedProgram.graph_signature": "p: PARAMETER target='gain'\n"}
    with_notes(model.graph, 16, signature)
    for name, note in notes.items():
        with_notes(model.graph.value_info.add(name=name), 4, note)
    with_notes(model.graph.node[0], 9, {"torch.onnx.fx_node": "add(args = (%detach_2, %x))"})
    save(model)
    assert "warning: the model calls detach()" in train(*JOB)["log"]
    assert changed(net) == {"gain", "mul_2"}


@pytest.mark.parametrize(("rest", "lost"), [("", False), (", 0.1", True)])
def test_the_dynamo_exporters_notes_name_lost_label_smoothing(net, rest, lost):
    model = net.model(loss=net.SoftmaxCrossEntropyLoss(net.linear("x", 1, 4), first_id(net)))
    call = f"cross_entropy_loss(args = (%x, %y, None, 1, -100{rest}), kwargs = {{}})"
    with_notes(model.graph.node[-2], 9, {"torch.onnx.fx_node": call})
    save(model)
    assert ("label_smoothing" in train(*OWN_LOSS)["log"]) == lost


def first_id(net):
    return net.Gather("ids", 0, axis=1)


def test_a_recurrent_layers_renamed_weights_are_trained_and_the_classes_weights_are_not(net):
    shapes = {"onnx::GRU_1": (1, 12, 1), "onnx::GRU_2": (1, 12, 4), "onnx::GRU_3": (1, 24)}
    weights = [net.weight(*shape, name=name) for name, shape in shapes.items()]
    x = net.Unsqueeze("x", [0])
    start = net.Expand(net.weight(1, 1, 4, name="onnx::Expand_4"), net.Shape(x))
    scores = net.Squeeze(net.GRU(x, *weights, "", start), [0, 1])
    by_class = net.weight(name="loss.weight", start=[1.0, 2, 3, 4])
    net.save(loss=net.SoftmaxCrossEntropyLoss(scores, first_id(net), by_class))
    train(*OWN_LOSS)
    del net.weights["onnx::Expand_4"]
    assert "onnx::Expand_4" not in trained_weights()
    assert changed(net) == set(shapes)
