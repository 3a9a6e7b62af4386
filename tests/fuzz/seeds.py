"""Writes each fuzz target's first inputs into FOLDER/TARGET, and two whole files here.

Usage: seeds.py FOLDER"""

import gzip
import io
import pathlib
import sys

import msgpack
import numpy as np

ROOT = pathlib.Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/e2e"))

import graphs  # noqa: E402
import test_onnx_gradients as cases  # noqa: E402

FIXTURES = ROOT / "tests/fixtures"
TABLE = 'label;tags;b;c\n1;"a|b";\xe9;1,5\n0;;x;1.234,5\n1;c;"y\nz";NA\n0;a;x;7\n'


def data():
    texts = [TABLE, TABLE.replace("\n", "\r"), "1 qid:3 2:1 1:4 # c\n0 5:1\n", "1 0:1:2\n0 3:5:1\n"]
    files = [path.read_bytes() for path in FIXTURES.glob("*/data")]
    files += [TABLE.encode("latin-1"), TABLE.encode("utf-16"), gzip.compress(TABLE.encode())]
    plain = TABLE.encode()  # as a zstd frame of one raw block
    files += [
        b"\x28\xb5\x2f\xfd\x20"
        + bytes([len(plain)])
        + (8 * len(plain) + 1).to_bytes(3, "little")
        + plain
    ]
    return files + [text.encode() + b"\n" * padding for text in texts for padding in range(4)]


def onnx():
    """The first is the whole model, and then comes one for each case of a gradient."""
    net, scores = graphs.clicks_net()
    yield net.model(scores=scores).SerializeToString()
    for family in (cases.items, cases.moves, cases.layers, cases.control):
        net = graphs.Net()
        net.input("x", graphs.FLOAT, 1)
        for value in family(net):
            model = net.model(20, scores=net.Mul("x", cases.loss_of(net, value)))
            yield model.SerializeToString()
            if family is not cases.control:
                net.nodes.clear()
                net.weights.clear()


def npz():
    ids, x = np.arange(8).reshape(4, 2), np.arange(4.0).reshape(4, 1)
    others = {"ids": np.asfortranarray(ids.astype(">u2")), "x": x.astype("f2")}
    for save, arrays in ((np.savez, {"ids": ids, "x": x}), (np.savez_compressed, others)):
        file = io.BytesIO()
        save(file, label=[0, 1, 1, 0], **arrays)
        yield file.getvalue()
    for texts in (["a", "żółw", "", "7"], [b"a", b"bc", b"d", b"e"]):
        file = io.BytesIO()
        np.savez(file, ids=texts, vectors=x)
        yield file.getvalue()


def job():
    paths = [ROOT / "examples/clicks.yaml", FIXTURES / "v2-stopped-run/run/job.yaml"]
    return [path.read_bytes() for path in paths] + [
        b"data: [a, b]\nhidden: &x [1, 2]\nbottom: *x\n"
    ]


def wire():
    ops = [{"op": name, "rows": 1} for name in ("push", "pull", "set", "scan")]
    table = {"width": 2, "optimizer": "adam", "epsilon": 1e-8, "row_type": "f16", "ttl": 3}
    messages = [
        ({"type": "step", "seq": 1, "weight": 1.0, "ops": ops[:2]}, [8, 4, 8]),
        ({"type": "request", "ops": [{**ops[2], "state": True}, ops[3]]}, [8, 12]),
        ({"type": "open", "table": table, "text": "x"}, []),
        ({"shards": 1, "jobs": [{"job": 1, "awaited": [{"rank": 1}]}]}, []),
    ]
    return [b"||".join([msgpack.packb(header), *map(bytes, sizes)]) for header, sizes in messages]


def checkpoint():
    return [
        path.read_bytes() + path.with_name("rows-0").read_bytes()
        for path in FIXTURES.rglob("manifest")
    ]


pathlib.Path("whole.onnx").write_bytes(next(onnx()))
pathlib.Path("whole.npz").write_bytes(next(npz()))
for target in (data, onnx, npz, job, wire, checkpoint):
    folder = pathlib.Path(sys.argv[1], target.__name__)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(sorted(target())):
        (folder / f"seed-{number}").write_bytes(seed)
