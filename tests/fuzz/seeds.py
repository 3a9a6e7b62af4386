"""Writes each fuzz target's first inputs into FOLDER/TARGET, and their other files here.

Usage: seeds.py FOLDER"""

import gzip
import io
import pathlib
import shutil
import sys

import msgpack
import numpy as np

ROOT = pathlib.Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/e2e"))

import graphs  # noqa: E402
import served  # noqa: E402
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


def request():
    """It also copies the models that they are for."""
    ids, texts, floats = np.int64([3, 2**60]), np.array(["a", " 7.0"]), np.float32([0.1, np.nan])
    small, lists = np.int8([[1], [2]]), np.array([["a", "", "b"]])
    typed = {"member": [True], "at": ["2024-03-26 12:30"], "taste": np.float16([[1, 2]])}
    models = [
        ("v4-imported", {"history": [[1, 2]], "item": ids, "town": small, "price": [[0.5]]}),
        ("v4-imported", {"h1": texts, "h2": ids, "item": floats, "town": small, "price": floats}),
        ("v1-fm-libsvm", {"features": ["0:1 5:2.5", "1 qid:2 3:4"]}),
        ("v1-mlp-idx", {"pixels": np.uint8([[[1, 2], [3, 255]]])}),
        ("v5-types", {**typed, "tags": ["['a', \"b\\n\"]"], "price": floats, "title": texts}),
        ("v4-features", {"user_id": ids, "item_id": texts, "seen": lists, "price": ["1e3"]}),
        ("v7-imported-lists", {"item": texts, "history": ["a|b", ""]}),
        ("v7-din-labels", {"item": np.uint32([5]), "history": np.float64([[1.5, 2], [3, 4]])}),
    ]
    for number, (name, columns) in enumerate(models):
        (folder := pathlib.Path("served", str(number))).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(FIXTURES / name / "manifest", folder / "manifest")
        for binary in (False, True):
            body, headers = served.request_of(columns, binary, id="x", outputs=[{"name": "y"}])
            size = int(headers.get(served.JSON_SIZE, len(body)))
            yield bytes([number]) + body[:size] + b"\0" + body[size:]


pathlib.Path("whole.onnx").write_bytes(next(onnx()))
pathlib.Path("whole.npz").write_bytes(next(npz()))
for target in (data, onnx, npz, job, wire, checkpoint, request):
    folder = pathlib.Path(sys.argv[1], target.__name__)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(sorted(target())):
        (folder / f"seed-{number}").write_bytes(seed)
