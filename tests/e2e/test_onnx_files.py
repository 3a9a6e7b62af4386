"""Models and arrays that are damaged, or that ask for too much."""

import pathlib
import zipfile

import numpy as np
import onnx
import pytest
from graphs import FLOAT, Net, outputs_of
from harness import refusal

X = np.ones((2, 3), np.float32)


@pytest.fixture
def net():
    np.savez("in.npz", x=X)
    made = Net()
    made.input("x", FLOAT, 3)
    return made


def refused(model="net.onnx", data="in.npz"):
    message = refusal("run", model, "--data", data, "--to", "out.npz")
    assert not pathlib.Path("out.npz").exists()
    return message


def test_a_file_that_is_cut_off_is_named(net):
    net.save(y=net.linear("x", 3, 2))
    for name in ("net.onnx", "in.npz"):
        path = pathlib.Path(name)
        whole = path.read_bytes()
        for size in (0, 1, 9, len(whole) // 2, len(whole) - 6, len(whole) - 1):
            path.write_bytes(whole[:size])
            assert name in refused()
        path.write_bytes(whole)


def test_a_changed_byte_in_an_array_is_noticed(net):
    path = pathlib.Path("in.npz")
    path.write_bytes(path.read_bytes().replace(X.tobytes(), (X + 1).tobytes()))
    assert 'array "x" is' in refused(net.save(y=net.Relu("x")))


@pytest.mark.parametrize("shape", [(2**40, 3), (2**62, 2**62), (5, 3)])
def test_an_array_that_claims_more_than_it_has_is_refused(net, shape):
    with zipfile.ZipFile("big.npz", "w") as archive, archive.open("x.npy", "w") as member:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(member, header)
    assert 'big.npz: array "x"' in refused(net.save(y=net.Relu("x")), "big.npz")


def test_a_cycle_is_refused(net):
    second = net.Relu(net.Add("x", "later"))
    net.nodes.append(onnx.helper.make_node("Neg", [second], ["later"]))
    assert '"later" is used before it is made: the graph has a cycle' in refused(net.save(y=second))


def test_tensors_that_are_too_large_are_refused(net):
    model = net.model(y=net.Add("x", net.weight(3, name="w")))
    model.graph.initializer[0].dims[0] = 2**31
    onnx.save(model, "net.onnx")
    assert 'tensor "w" has 12 bytes' in refused()
    assert "Expand" in refused(net.save(y=net.Expand("x", [2**40, 2**40, 1, 1])))


def test_one_error_lists_all_that_is_not_supported(net):
    inner = net.branch(True, lambda side: side.Det("x"), lambda side: side.Cast("x", to=10))
    message = refused(net.save(opset=28, y=net.STFT(net.Relu(inner, slope=1))))
    for part in ("STFT", "Det", "float16", "slope of Relu", "opset 28"):
        assert part in message


@pytest.mark.parametrize("opset", range(22, 28))
def test_newer_opsets_run(net, opset):
    """From 22 on, a window that would start in the padding behind the input is left out."""
    line = net.Cast(net.Unsqueeze("x", [1]), to=FLOAT, **{"round_mode": "up"} if opset > 23 else {})
    y = net.MaxPool(line, kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1)
    assert outputs_of(net.save(opset=opset, y=y), x=[[3, 1, 2]])["y"].tolist() == [[[3, 2]]]


@pytest.mark.parametrize(
    ("mode", "pads", "wanted"),
    [
        ("wrap", [-1, 3], [2, 3, 2, 3, 2]),
        ("wrap", [3, -1], [2, 1, 2, 1, 2]),
        ("constant", [-4, 2], [0]),
    ],
)
def test_a_negative_pad_crops_first(net, mode, pads, wanted):
    y = net.Pad("x", pads, "", [1], mode=mode)
    assert outputs_of(net.save(opset=19, y=y), x=[[1, 2, 3]])["y"].tolist() == [wanted]
    assert "padded that far" in refused(
        net.save(opset=19, y=net.Pad("x", [0, -3, 0, 1], mode="wrap"))
    )


def test_a_double_that_is_cast_at_once_is_read(net):
    wide = net.Constant(value=onnx.numpy_helper.from_array(np.array(0.1)))
    y = net.Mul("x", net.Cast(wide, to=FLOAT))
    assert (outputs_of(net.save(y=y), x=X)["y"] == np.float32(0.1)).all()
    assert "double" in refused(net.save(y=y, z=wide))


def test_external_data_is_read_from_the_models_folder_alone(net):
    pathlib.Path("folder").mkdir()
    model = net.model(y=net.Add("x", net.weight(name="w", start=[1.0, 2, 3])))
    onnx.save(model, "folder/net.onnx", save_as_external_data=True, location="w", size_threshold=0)
    assert outputs_of("folder/net.onnx", x=X)["y"].tolist() == [[2, 3, 4]] * 2
    outside = pathlib.Path("folder/w").rename("outside")
    assert "Keep that file beside the model" in refused("folder/net.onnx")
    pathlib.Path("folder/w").write_bytes(bytes(11))
    assert "is cut off" in refused("folder/net.onnx")
    pathlib.Path("folder/link").symlink_to("../outside")
    for location in ("../outside", str(outside.resolve()), "link"):
        model.graph.initializer[0].external_data[0].value = location
        pathlib.Path("folder/net.onnx").write_bytes(model.SerializeToString())
        assert "outside the model's folder" in refused("folder/net.onnx")
