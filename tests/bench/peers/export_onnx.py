"""Writes the peers' CNN and DeepFM for paramux to import. Usage: export_onnx.py FOLDER"""

import pathlib
import sys
import warnings

import torch
import torch_images
import workload
from click_log import FACTOR_LIMIT, FIELDS, NUMBERS, ROW


def export(net, path, **inputs):
    for parameter in net.parameters():  # the exporter would merge equal ones
        parameter.data += 1e-6 * torch.randn_like(parameter)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            net,
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            dynamic_axes={name: {0: "rows"} for name in inputs},
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
        )


folder = pathlib.Path(sys.argv[1])
torch.manual_seed(0)
export(torch_images.new_cnn(), folder / "cnn.onnx", image=torch.zeros(2, *torch_images.IMAGE))
table = torch.nn.Embedding(100, ROW)  # text makes it grow, so only its spread counts
torch.nn.init.uniform_(table.weight, -FACTOR_LIMIT, FACTOR_LIMIT)
rows = {"ids": torch.zeros(2, FIELDS, dtype=torch.int64), "numbers": torch.zeros(2, NUMBERS)}
export(workload.DeepFM(table), folder / "deepfm.onnx", **rows)
