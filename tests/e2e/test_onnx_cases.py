"""ONNX's own test cases, as Debian's libonnx-testdata has them, through `paramux-worker run`."""

import pathlib
import re
import subprocess

import numpy as np
import onnx
import onnx.numpy_helper
import pytest
from harness import LIMIT, ROOT, command, run

CASES = sorted(pathlib.Path("/usr/share/libonnx-testdata/data").glob("*/*/model.onnx"))
PAGE = ROOT / "docs/operators.md"
LISTED = set(re.findall(r"^\| (\w+) \|", PAGE.read_text(), re.MULTILINE)) - {"Operator"}
NEWEST_OPSET = int(re.search(r"up to opset (\d+)", PAGE.read_text())[1])
TYPES = {1: "float", 6: "int32", 7: "int64", 9: "bool"}
SHARES = 6
# Their expected values are draws of NumPy's generator.
RANDOM = {f"test_training_dropout{end}" for end in ("", "_default", "_mask", "_default_mask")}
# It divides the last window on each axis, which overhangs the input, by its full size. onnxruntime
# does not, and those windows are compared with it in tests/optional.
OVERHANGS = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def graphs_in(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def unlisted_parts(model):
    """The names, any of which a refusal must give."""
    names = set()
    for graph in graphs_in(model.graph):
        types = [tensor.data_type for tensor in graph.initializer]
        for port in [*graph.input, *graph.output]:
            kind = port.type.WhichOneof("value")
            names |= {kind.split("_")[0]} if kind not in (None, "tensor_type") else set()
            types.append(port.type.tensor_type.elem_type)
        for node in graph.node:
            names |= {node.op_type} - (set() if node.domain else LISTED)
            types += [a.i if a.name == "to" else a.t.data_type for a in node.attribute]
        names |= {onnx.TensorProto.DataType.Name(t).lower() for t in types if t and t not in TYPES}
    return names


def arrays_in(folder, kind, ports):
    paths = [folder / f"{kind}_{i}.pb" for i in range(len(list(folder.glob(f"{kind}_*.pb"))))]
    arrays = [onnx.numpy_helper.to_array(onnx.load_tensor(str(path))) for path in paths]
    return {port.name: array for port, array in zip(ports, arrays, strict=False)}


def attempt(path, inputs):
    np.savez("in.npz", **inputs)
    words = command("run", path, "--data", "in.npz", "--to", "out.npz", "--threads", 2)
    return subprocess.run(words, capture_output=True, text=True, timeout=LIMIT)


def check_vectors(path, model):
    held = {tensor.name for tensor in model.graph.initializer}
    ports = [port for port in model.graph.input if port.name not in held]
    folders = sorted(path.parent.glob("test_data_set_*"))
    assert folders
    for folder in folders:
        done = attempt(path, arrays_in(folder, "input", ports))
        if path.parent.name in RANDOM:
            assert done.returncode == 2
            assert "Dropout in training mode" in done.stderr, done.stderr
            continue
        assert done.returncode == 0, done.stderr
        with np.load("out.npz") as found:
            outputs = arrays_in(folder, "output", model.graph.output)
            assert outputs
            for name, wanted in outputs.items():
                assert (found[name].dtype, found[name].shape) == (wanted.dtype, wanted.shape)
                part = np.s_[..., :-1, :-1, :-1] if path.parent.name == OVERHANGS else ...
                # The tolerances of ONNX's own runner.
                np.testing.assert_allclose(found[name][part], wanted[part], rtol=1e-3, atol=1e-7)


def check_case(path):
    """Returns whether it ran."""
    model = onnx.load(str(path))
    if not (unlisted := unlisted_parts(model)):
        check_vectors(path, model)
        return True
    done = attempt(path, {})
    assert done.returncode == 2
    assert "not supported" in done.stderr, done.stderr
    assert all(name in done.stderr for name in unlisted), (unlisted, done.stderr)
    return False


def check_cases(paths):
    failures, n_run = [], 0
    for path in paths:
        try:
            n_run += check_case(path)
        except AssertionError as failure:
            failures.append(f"{path.parent.name}: {str(failure)[:400]}")
    assert not failures, "\n".join(failures)
    assert n_run > len(paths) / 4, "too few cases use only what is supported"


@pytest.mark.parametrize("share", range(SHARES))
def test_each_case_passes_or_is_refused_by_name(share, sanitized):
    assert len(CASES) > 1000, "the package libonnx-testdata is missing"
    check_cases(CASES[share :: SHARES * (5 if sanitized else 1)])


def test_the_docs_count_the_operators_and_the_cases():
    assert PAGE.read_text() == run(command("--operators")).stdout
    assert f"These {len(LISTED)} operators" in PAGE.read_text()
    if CASES and len(CASES) != 1072:
        pytest.skip("the docs count the cases of libonnx-testdata 1.12")
    listed = [path for path in CASES if not unlisted_parts(onnx.load(str(path)))]
    assert f"{len(listed) - len(RANDOM)} pass" in (ROOT / "docs/results.md").read_text()


def test_the_model_zoo_mnist_reproduces_its_vectors(real_data):
    path = real_data / "onnx/mnist-8/model.onnx"
    check_vectors(path, onnx.load(str(path)))
