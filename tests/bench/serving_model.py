"""The model that serving.py scores with, and its held-out rows in each form that a side takes."""

import dataclasses
import pathlib

from processes import watch  # first, as it puts tests/e2e on the path

# isort: split
import numpy as np
import onnx
import onnxruntime
import pandas as pd
from harness import command
from peers.click_log import FACTORS, FIELDS, NUMBERS
from works import SHORT

COUNTS, IDS = [f"I{i + 1}" for i in range(NUMBERS)], [f"C{i + 1}" for i in range(FIELDS)]
N_REQUESTS = 16  # different ones, which each side takes in turn
RUN, BY_KEYS, BY_ROWS = "run", "model.onnx", "by-rows.onnx"

onnxruntime.set_default_logger_severity(3)  # errors only


@dataclasses.dataclass
class Rows:
    raw: pd.DataFrame
    by_keys: dict[str, np.ndarray]  # the inputs of each ONNX file
    by_rows: dict[str, np.ndarray]
    expected: np.ndarray  # from onnxruntime

    def requests(self, size: int) -> list["Rows"]:
        return [
            Rows(
                self.raw[rows].reset_index(drop=True),
                {name: it[rows].copy() for name, it in self.by_keys.items()},
                {name: it[rows].copy() for name, it in self.by_rows.items()},
                self.expected[rows],
            )
            for rows in (slice(i * size, (i + 1) * size) for i in range(N_REQUESTS))
        ]

    def check(self, side: str, scores: object) -> None:
        np.testing.assert_allclose(np.ravel(scores), self.expected, atol=1e-5, err_msg=side)


def session(path: str, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options)


def cut_off_search(keys: np.ndarray) -> dict[str, np.ndarray]:
    """The export finds each key's row by a binary search. This writes the model that starts after
    it, as one with a vocabulary does, and returns its input for these keys."""
    model = onnx.load(BY_KEYS)
    (rows,) = (node.input[1] for node in model.graph.node if "id_table" in node.input)
    shape = ["batch", FIELDS]
    model.graph.value_info.append(
        onnx.helper.make_tensor_value_info(rows, onnx.TensorProto.INT64, shape)
    )
    parts = onnx.utils.Extractor(model)
    onnx.save(parts.extract_model(["numbers", rows], ["prediction"]), BY_ROWS)
    search = parts.extract_model(["keys"], [rows]).SerializeToString()
    return {rows: onnxruntime.InferenceSession(search).run(None, {"keys": keys})[0]}


def prepare(most_rows: int) -> Rows:
    """Trains and exports into the working folder."""
    names = ["label", *COUNTS, *IDS]
    lines = (SHORT() / "eval.tsv").read_text().splitlines(True)[: N_REQUESTS * most_rows]
    header = "\t".join(names) + "\n"
    pathlib.Path("train.tsv").write_text(header + (SHORT() / "train.tsv").read_text())
    pathlib.Path("eval.tsv").write_text(header + "".join(lines))
    columns = ["--label", "label", "--numeric", ",".join(COUNTS), "--categorical", ",".join(IDS)]
    model = ["--model", "deepfm", "--dim", FACTORS, "--hidden", "64,32", "--buckets", 0]
    watch(command("train", "--data", "train.tsv", *columns, *model, "--epochs", 1, "--out", RUN))
    watch(command("export", "--from", RUN, "--to", BY_KEYS))
    watch(command("encode", "--from", RUN, "--data", "eval.tsv", "--to", "eval.npz"))
    by_keys = dict(np.load("eval.npz"))
    return Rows(
        pd.read_csv("eval.tsv", sep="\t", dtype=dict.fromkeys(IDS, str)).drop(columns="label"),
        by_keys,
        {"numbers": by_keys["numbers"], **cut_off_search(by_keys["keys"])},
        session(BY_KEYS, 1).run(None, by_keys)[0].ravel(),
    )
