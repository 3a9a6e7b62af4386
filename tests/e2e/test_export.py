"""Exported models, through `run`. The optional suite serves them with onnxruntime."""

import math
import pathlib
import struct

import msgpack
import numpy as np
import onnx
import pytest
import xxhash
from graphs import clicks_net, outputs_of, trained_weights
from harness import checkpoints, command, predict, refusal, run, train, write


def table(name, count, vocabulary):
    pairs = np.random.default_rng(count).integers(0, vocabulary, (count, 2))
    return write(name, ["label,user,price,item", *(f"{b % 2},u{a},{a},i{b}" for a, b in pairs)])


def encoded(data):
    run(command("encode", "--from", "run", "--data", data, "--to", "in.npz"))
    with np.load("in.npz") as found:
        return dict(found)


def check_export(data):
    run(command("export", "--from", "run", "--to", "out.onnx"))
    (found,) = outputs_of("out.onnx", **encoded(data)).values()
    wanted = np.array(predict(data), float)
    np.testing.assert_allclose(found[:, 0], wanted, atol=1e-5)
    assert wanted.std() > 1e-3


@pytest.mark.parametrize("model", ["lr", "deepfm", "dcn", "dlrm", "net.onnx"])
def test_an_export_predicts_the_same_for_known_and_unknown_ids(model):
    net, scores = clicks_net()
    net.save(scores=scores)
    train("--model", model, "--data", table("train.csv", 900, 50))
    check_export(table("new.csv", 200, 100))


def test_ragged_ids_and_a_table_in_external_data():
    rows = [f"{i % 2} {i}:0.5 {i % 2 + 10**6}:1 {i * 7 % 9 + 10**7}:2" for i in range(9000)]
    rows = [" ".join(row.split()[: 2 + i % 3]) for i, row in enumerate(rows)]
    train("--model", "fm", "--dim", 256, "--epochs", 1, "--data", write("train.svm", rows))
    check_export(write("new.svm", [*rows[:50], "1 77777777:1"]))
    assert pathlib.Path("out.onnx.data").stat().st_size > 8 << 20
    assert pathlib.Path("out.onnx").stat().st_size < 1 << 20
    onnx.checker.check_model("out.onnx")


def test_rows_can_be_encoded_from_the_manual_alone():
    prices = [0, 1.5, -20, 300, 7, 7]
    write("rows.csv", ["label,town,price", *(f"{i % 2},Ås{i},{x}" for i, x in enumerate(prices))])
    train("--data", "rows.csv", "--buckets", 2, "--cross", "town+price", "--model", "fm")
    manifest = msgpack.unpackb((checkpoints()[-1] / "manifest").read_bytes()[24:])
    price = manifest["schema"]["columns"][2]
    squashed = np.sign(prices) * np.log1p(np.abs(prices))

    def bucket(x):
        fraction, exponent = math.frexp(abs(x))
        return int(np.sign(x)) * ((exponent + 1074) * 2 + math.floor((2 * fraction - 1) * 2))

    def key(content, number):
        return (xxhash.xxh3_64_intdigest(content) + number * 0x9E3779B97F4A7C15) % 2**64

    def keys(i, x):
        town, price = key(f"Ås{i}".encode(), 2), key(struct.pack("<q", bucket(x)), 3)
        return [town, price, key(struct.pack("<QQ", town, price), 2**32 + 1)]

    found = encoded("rows.csv")
    assert found["keys"].view(np.uint64).tolist() == [keys(i, x) for i, x in enumerate(prices)]
    scaled = np.clip((squashed - price["mean"]) * price["scale"], -8, 8)
    np.testing.assert_allclose(found["numbers"][:, 0], scaled, atol=1e-6)
    assert set(trained_weights()["id_table.keys"]) == set(found["keys"].flat)


def test_an_unknown_ending_is_refused_and_a_failed_export_leaves_the_old_file(job):
    train(*job)
    assert "neither .onnx nor .safetensors" in refusal("export", "--from", "run", "--to", "out.pt")
    write("out.onnx", ["mine"])
    next(pathlib.Path("run").glob("checkpoints/*/rows-0")).write_bytes(b"")
    assert "rows-0" in refusal("export", "--from", "run", "--to", "out.onnx")
    assert pathlib.Path("out.onnx").read_text() == "mine\n"
