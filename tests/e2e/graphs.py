"""Small ONNX models, written as calls: `net.Relu(net.Add(x, 1.0))`."""

import itertools
import json
import pathlib

import numpy as np
import onnx
import onnx.helper
import onnx.numpy_helper
from harness import command, run

FLOAT, INT64, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL


def array(value):
    value = np.asarray(value)
    return value.astype(np.float32) if value.dtype.kind == "f" else value


class Net:
    def __init__(self, outer=None):
        self.nodes, self.inputs = [], []
        self.weights = outer.weights if outer else {}
        self.numbers = outer.numbers if outer else itertools.count()
        self.dice = outer.dice if outer else np.random.default_rng(1)

    def __getattr__(self, operator):
        def add(*inputs, n=1, **attributes):
            names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            outputs = [f"v{next(self.numbers)}" for _ in range(n)]
            self.nodes.append(onnx.helper.make_node(operator, names, outputs, **attributes))
            return outputs[0] if n == 1 else outputs

        return add

    def constant(self, value):
        return self.Constant(value=onnx.numpy_helper.from_array(array(value)))

    def input(self, name, kind, *sizes):
        self.inputs.append(onnx.helper.make_tensor_value_info(name, kind, ["rows", *sizes]))
        return name

    def weight(self, *shape, name=None, start=None):
        name = name or f"w{next(self.numbers)}.weight"
        self.weights[name] = array(self.dice.uniform(-0.5, 0.5, shape) if start is None else start)
        return name

    def linear(self, x, n_in, n_out):
        return self.Gemm(x, self.weight(n_in, n_out), self.weight(n_out))

    def body(self, build, n_inputs=0):
        """`build` takes a net and the body's inputs, and returns its outputs."""
        inner = Net(self)
        names = [f"v{next(self.numbers)}" for _ in range(n_inputs)]
        outputs = [inner.Identity(x) for x in build(inner, *names)]
        ports = [[onnx.ValueInfoProto(name=x) for x in xs] for xs in (names, outputs)]
        return onnx.helper.make_graph(inner.nodes, "body", *ports)

    def branch(self, condition, then, otherwise):
        sides = [self.body(lambda net, side=side: [side(net)]) for side in (then, otherwise)]
        return self.If(condition, then_branch=sides[0], else_branch=sides[1])

    def loop(self, trips, start, step):
        """`step` takes a net, the iteration and the state, and returns the next state."""
        body = self.body(lambda net, i, going, state: [going, step(net, i, state)], 3)
        return self.Loop(trips, True, start, body=body)

    def model(self, opset=18, **outputs):
        ends = [onnx.helper.make_node("Identity", [x], [name]) for name, x in outputs.items()]
        graph = onnx.helper.make_graph(
            self.nodes + ends,
            "net",
            self.inputs,
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [onnx.numpy_helper.from_array(value, name) for name, value in self.weights.items()],
        )
        return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])

    def save(self, path="net.onnx", **outputs):
        onnx.save(self.model(**outputs), path)
        return path


def clicks_net(n_ids=20, dropout=True):
    """Two tables, running statistics, dropout and a branch. Returns the net and its output."""
    net = Net()
    ids, x = net.input("ids", INT64, 2), net.input("x", FLOAT, 1)
    factors = net.Flatten(net.Gather(net.weight(n_ids, 4, name="factors"), ids))
    first = net.Gather(net.weight(n_ids, 1, name="first"), net.Gather(ids, 0, axis=1))
    statistics = (
        net.weight(name="mean", start=np.zeros(9)),
        net.weight(name="var", start=np.ones(9)),
    )
    joined = net.Concat(factors, x, axis=1)
    scale = net.weight(name="scale", start=np.linspace(0.5, 1, 9))
    normal = net.BatchNormalization(joined, scale, net.weight(9), *statistics, training_mode=1, n=3)
    hidden = net.Dropout(net.Tanh(net.linear(normal[0], 9, 6)), 0.25 * dropout, True)
    bent = net.branch(
        net.Less(net.ReduceMax(hidden, keepdims=0), 2.0),
        lambda side: side.linear(hidden, 6, 1),
        lambda side: side.ReduceSum(hidden, [1]),
    )
    return net, net.Sigmoid(net.Add(bent, first))


def outputs_of(path, **inputs):
    np.savez("run-in.npz", **inputs)
    run(command("run", path, "--data", "run-in.npz", "--to", "run-out.npz"))
    with np.load("run-out.npz") as found:
        return dict(found)


def trained_weights(source="run"):
    """Exported as safetensors, and read as that format's specification says."""
    run(command("export", "--from", source, "--to", "weights.safetensors"))
    whole = pathlib.Path("weights.safetensors").read_bytes()
    end = 8 + int.from_bytes(whole[:8], "little")
    return {
        name: np.frombuffer(
            whole[end:][slice(*entry["data_offsets"])], {"F32": "<f4", "I64": "<i8"}[entry["dtype"]]
        ).reshape(entry["shape"])
        for name, entry in json.loads(whole[8:end]).items()
        if name != "__metadata__"
    }
