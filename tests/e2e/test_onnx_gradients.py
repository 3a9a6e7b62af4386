"""One step of SGD at rate 1 shows a gradient, which must agree with the slope that `run` gives."""

import re

import numpy as np
import pytest
from graphs import FLOAT, Net, outputs_of, trained_weights
from harness import ROOT, train

STEP = 2.0**-9
ONE_INPUT = "Abs Cos Elu Erf Exp Gelu Identity LeakyRelu LogSoftmax Neg Relu Sigmoid Sin Softmax"
ONE_INPUT += " Selu Softplus Tanh Flatten Transpose"
REDUCTIONS = "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
REDUCTIONS += " ReduceLogSumExp"
FLAT = "And ArgMax ArgMin Ceil Constant ConstantOfShape Equal Floor Greater GreaterOrEqual Less"
FLAT += " EyeLike IsInf IsNaN LessOrEqual Not Or Range Shape Sign Size Xor"


def spaced(net, *shape):
    """No two items are close, and none is near 0, so that no step crosses a kink."""
    count = int(np.prod(shape))
    items = (net.dice.permutation(count) - count // 2 + 0.5) * max(2 / count, 0.03)
    return net.weight(start=items.reshape(shape))


def positive(net, *shape):
    return net.weight(start=net.dice.uniform(0.5, 1.5, shape))


def items(net):
    w = net.weight
    for name in ONE_INPUT.split():
        yield getattr(net, name)(spaced(net, 2, 3, 4))
    for name in ("Log", "Sqrt", "Reciprocal", "ReduceLogSum"):
        yield getattr(net, name)(positive(net, 3, 4))
    for name in ("Add", "Sub", "Mul", "Sum", "Mean"):
        yield getattr(net, name)(w(2, 1, 4), w(3, 1))
        yield getattr(net, name)(w(3, 4), w(3, 4))
    for name in REDUCTIONS.split():
        for axes in ([1], [0, 2], [-1]):
            yield getattr(net, name)(spaced(net, 2, 3, 4), axes, keepdims=len(axes) - 1)
    yield net.ReduceProd(w(start=[[0.0, 0.7, -0.9], [0.5, 0.6, 0.8]]), [1])
    yield net.Mul(*[w(2, 3)] * 2)
    yield net.Div(w(2, 3), positive(net, 3))
    yield net.Pow(positive(net, 2, 3), w(3))
    yield net.Pow(w(2, 3), 2.0)
    yield net.Mod(w(start=[2.3, -1.7]), w(start=[0.9]), fmod=1)
    yield net.Max(spaced(net, 3, 4), w(start=[0.0]))
    yield net.Min(w(start=[0.0]), spaced(net, 3, 4))
    yield net.Clip(spaced(net, 3, 4), w(start=-0.5), w(start=0.5))
    yield net.PRelu(spaced(net, 2, 3, 4), w(3, 1))
    yield net.Gelu(w(5), approximate="tanh")
    yield net.Softmax(w(2, 3, 4), axis=1)
    yield net.Where([[True], [False]], w(2, 3), w(3))
    yield net.CastLike(net.Cast(w(3), to=FLOAT), 1.0)
    yield net.Dropout(w(3))


def moves(net):
    w = net.weight
    yield net.Concat(w(2, 3), w(2, 1), w(2, 2), axis=1)
    yield net.Expand(w(3, 1), [2, 3, 4])
    yield net.Gather(w(4, 3), [[1, 1], [-1, 0]])
    yield net.Gather(w(2, 4, 3), [3, 3, 0], axis=1)
    yield net.GatherND(w(2, 3, 4), [[0, 1], [1, 2], [0, 1]])
    yield net.GatherND(w(2, 3, 4), [[1], [0]], batch_dims=1)
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield net.Pad(w(3, 4), [1, 2, 0, 1], mode=mode)
    yield net.Pad(w(3, 4), [1, -1, 0, 1], w(start=0.3))
    yield net.Reshape(w(2, 6), [3, -1])
    yield net.Slice(w(4, 6), [3, 1], [0, 6], [0, 1], [-1, 2])
    both = w(9000, 4)  # enough for several tiles
    sums = [net.ReduceSum(net.Slice(both, [at], [at + 3], [1]), [0]) for at in (0, 1)]
    yield net.Sub(*sums)
    yield net.Mul(*net.Split(w(2, 6), [2, 2, 2], axis=1, n=3)[::2])
    yield net.Squeeze(net.Unsqueeze(w(2, 3), [0, 2]), [0])
    yield net.Tile(w(2, 3), [2, 3])
    yield net.Transpose(w(2, 3, 4), perm=[1, 2, 0])
    yield net.Trilu(w(2, 3, 4))
    yield net.Trilu(w(4, 3), -1, upper=0)
    yield net.GatherElements(w(3, 4), [[3, 3, -1], [0, 2, 0]], axis=1)
    yield net.CumSum(w(2, 5), 1)
    yield net.CumSum(w(5, 2), 0, exclusive=1, reverse=1)


def layers(net):
    w = net.weight
    for a, b in [
        ((3, 4), (4, 2)),
        ((2, 3, 4), (4, 5)),
        ((2, 1, 3, 4), (3, 4, 2)),
        ((4,), (2, 4, 3)),
    ]:
        yield net.MatMul(w(*a), w(*b))
    yield net.MatMul(w(2, 3, 4), w(4))
    yield net.Gemm(w(3, 4), w(4, 2), w(2))
    yield net.Gemm(w(3, 4), w(2, 4), w(2), transB=1)
    yield net.Relu(net.Gemm(w(3, 4), w(2, 4), w(start=[2.0, -2.0]), transB=1))
    yield net.Gemm(w(4, 3), w(2, 4), w(3, 1), transA=1, transB=1, alpha=0.5, beta=2.0)
    yield net.Conv(w(2, 2, 5, 6), w(3, 2, 3, 3), w(3), pads=[1, 1, 1, 1])
    yield net.Conv(w(2, 4, 7, 6), w(6, 2, 2, 3), group=2, strides=[2, 1], dilations=[2, 1])
    yield net.Conv(w(2, 3, 4, 4), w(2, 3, 1, 1))
    yield net.Conv(w(1, 2, 7), w(2, 2, 3), auto_pad="SAME_LOWER", strides=[2])
    yield net.Conv(w(1, 1, 3, 4, 3), w(2, 1, 2, 2, 2))
    yield net.MaxPool(spaced(net, 2, 2, 4, 4), kernel_shape=[2, 2], strides=[2, 2])
    yield net.MaxPool(spaced(net, 1, 2, 5, 4), kernel_shape=[3, 2], pads=[1, 0, 1, 1])
    yield net.MaxPool(net.Relu(spaced(net, 2, 3, 2, 4)), kernel_shape=[1, 2], strides=[1, 2])
    for counted in (0, 1):
        how = {"kernel_shape": [3, 2], "pads": [1, 1, 1, 0], "count_include_pad": counted}
        yield net.AveragePool(w(2, 2, 5, 4), strides=[2, 2], ceil_mode=1, **how)
    yield net.GlobalAveragePool(w(2, 3, 2, 2))
    yield net.GlobalMaxPool(spaced(net, 2, 3, 2, 2))
    yield net.LayerNormalization(spaced(net, 2, 3, 4), w(4), w(4))
    yield net.LayerNormalization(spaced(net, 2, 3, 4), w(3, 4), axis=1)
    statistics = np.zeros(3), np.full(3, 0.7)
    yield net.BatchNormalization(w(2, 3, 2), w(3), w(3), *statistics)
    statistics = [w(name=f"running {name}", start=np.ones(3)) for name in ("mean", "variance")]
    yield net.BatchNormalization(spaced(net, 4, 3, 2), w(3), w(3), *statistics, training_mode=1)


def losses(net):
    w, by_class = net.weight, [0.5, 1.0, 2.0]
    for reduction in ("mean", "sum", "none"):
        how = {"reduction": reduction, "ignore_index": -100}
        yield net.SoftmaxCrossEntropyLoss(w(4, 3), [2, -100, 0, 2], by_class, **how)
        yield net.NegativeLogLikelihoodLoss(w(2, 3, 2), [[1, 0], [-100, 2]], **how)
    yield net.Add(*net.SoftmaxCrossEntropyLoss(w(2, 3), [1, 0], n=2))


def einsums(net):
    w = net.weight
    yield net.Einsum(w(2, 3, 3), equation="bii->ib")
    yield net.Einsum(w(2, 3, 4), w(2, 5, 4), equation="bik,bjk->bji")
    yield net.Einsum(w(2, 1, 3), w(4, 3), equation="...i,...i")
    yield net.Einsum(w(2, 3), w(3, 4, 2), w(2, 4), equation="bi,ijk,bj->bk")


def recurrent(net):
    w = net.weight

    def layer(name, n_gates, n_steps, *rest, n_directions=1, **how):
        sizes = [(n_gates * 2, 3), (n_gates * 2, 2), (n_gates * 4,)]
        weights = [w(n_directions, *size) for size in sizes]
        outputs = getattr(net, name)(w(n_steps, 2, 3), *weights, *rest, n=2 + n_gates // 4, **how)
        return net.Concat(*[net.Reshape(output, [-1]) for output in outputs], axis=0)

    both = {"direction": "bidirectional", "n_directions": 2}
    yield layer("RNN", 1, 3, direction="reverse")
    yield layer("GRU", 3, 3, "", w(1, 2, 2))
    yield layer("GRU", 3, 3, np.int32([3, 1]), linear_before_reset=1, **both)
    yield layer("LSTM", 4, 3, np.int32([2, 3]), w(2, 2, 2), w(2, 2, 2), w(2, 6), **both)
    yield layer("RNN", 1, 35, np.int32([35, 20]), w(1, 2, 2))  # a loop over blocks, and a rest


def control(net):
    """Conditions and counts come from the input, which is 1."""
    w = net.weight
    one = net.Cast(net.ReduceMax("x", keepdims=0), to=7)
    for truth in (1, 0):
        a, b = w(2, 3), w(3)
        sides = (lambda s, a=a, b=b: s.Mul(s.Tanh(a), b), lambda s, a=a: s.Exp(a))
        yield net.branch(net.Equal(one, truth), *sides)
    for trips in (0, 1, 4):
        m = w(3, 3)
        step = lambda body, _, state, m=m: body.Tanh(body.MatMul(state, m))  # noqa: E731
        yield net.loop(net.Mul(one, trips), w(2, 3), step)
    rows, factor = w(4, 3), w(3)

    def nested(body, i, state):
        def inner(inside, j, state):
            even = inside.Equal(inside.Mod(j, 2), 0)
            sides = (lambda s: s.Add(state, s.Gather(rows, i)), lambda s: s.Mul(state, factor))
            return inside.branch(even, *sides)

        return body.Sin(body.loop(body.Add(i, one), state, inner))

    yield net.loop(net.Mul(one, 3), w(3), nested)
    grown = w(1)
    yield net.loop(net.Mul(one, 3), w(2), lambda b, _, s: b.Concat(b.Sin(s), grown, axis=0))
    rate = w(start=[1.3, 1.2])

    def until_large(body, _, going, state):
        state = body.Mul(state, rate)
        return body.Less(body.ReduceSum(state, keepdims=0), 1.3), state, body.Cos(state)

    yield from net.Loop("", True, w(start=[0.2, 0.3]), body=net.body(until_large, 3), n=2)[1:]


def loss_of(net, value):
    """Each item counts differently."""
    flat = net.Reshape(value, [-1])
    places = net.Cast(net.Range(0, net.Size(flat), 1), to=FLOAT)
    return net.ReduceSum(net.Mul(flat, net.Cos(net.Mul(places, 1.7))), keepdims=0)


def build(cases):
    net, owners, parts = Net(), [], {}
    net.input("x", FLOAT, 1)
    for value in cases(net):
        owners.append(set(net.weights) - set().union(*owners))
        name = f"{net.nodes[-1].op_type}_{len(parts)}"
        parts[name] = loss_of(net, value)
    total = net.Mul(net.Sum(*parts.values()), net.ReduceMean("x", keepdims=0))
    return net, owners, {**parts, "loss": total}


GROUPS = [items, moves, layers, losses, einsums, recurrent, control]


@pytest.mark.parametrize("cases", GROUPS)
def test_gradients_agree_with_finite_differences(cases):
    net, owners, outputs = build(cases)
    x, start = np.ones((1, 1), np.float32), dict(net.weights)
    np.savez("one.npz", x=x)
    job = ["--data", "one.npz", "--loss", "loss", "--optimizer", "sgd", "--lr", 1, "--epochs", 1]
    train("--model", net.save(opset=20, **outputs), *job)
    after = trained_weights()
    for _ in range(3):
        way = {name: net.dice.choice([-1, 1], value.shape) for name, value in start.items()}
        way |= {name: 0 for name in start if name.startswith("running")}
        ends = []
        for step in (STEP, -STEP):
            net.weights |= {name: np.float32(start[name] + step * way[name]) for name in start}
            ends.append(outputs_of(net.save("moved.onnx", opset=20, **outputs), x=x))
        for case, names in zip(outputs, owners, strict=False):
            found = sum(((start[name] - after[name]) * way[name]).sum() for name in names)
            slope = (ends[0][case] - ends[1][case]) / (2 * STEP)
            assert found == pytest.approx(slope, rel=3e-3, abs=2e-3), case


def test_every_operator_with_a_slope_has_a_case():
    page = (ROOT / "docs/operators.md").read_text()
    listed = set(re.findall(r"^\| (\w+) \|", page, re.MULTILINE)) - {"Operator", *FLAT.split()}
    nodes = [node for cases in GROUPS for node in build(cases)[0].nodes]
    assert len(listed) > 50
    assert listed <= {node.op_type for node in nodes}
