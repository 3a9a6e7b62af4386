"""The cases that the onnx package generates, which have newer opsets than Debian's."""

import pathlib

import numpy as np
import onnx
import onnx.backend.test.case.node
import onnxruntime
import pytest
from graphs import outputs_of
from test_onnx_cases import NEWEST_OPSET, OVERHANGS, check_cases, unlisted_parts


def opset_of(model):
    return max((it.version for it in model.opset_import if not it.domain), default=0)


def write_case(case):
    folder = pathlib.Path(case.name)
    for number, arrays in enumerate(case.data_sets):
        (data := folder / f"test_data_set_{number}").mkdir(parents=True)
        for kind, tensors in zip(("input", "output"), arrays, strict=True):
            for i, x in enumerate(tensors):
                tensor = x if isinstance(x, onnx.TensorProto) else onnx.numpy_helper.from_array(x)
                onnx.save_tensor(tensor, data / f"{kind}_{i}.pb")
    onnx.save(case.model, folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.filterwarnings("ignore")
def test_the_cases_of_opset_22_and_later_pass():
    cases = [
        case
        for case in onnx.backend.test.case.node.collect_testcases(None)
        if 22 <= opset_of(case.model) <= NEWEST_OPSET and not unlisted_parts(case.model)
    ]
    assert {22, NEWEST_OPSET} <= {opset_of(case.model) for case in cases}
    check_cases([write_case(case) for case in cases])
    (((x,), _),) = next(case for case in cases if case.name == OVERHANGS).data_sets
    path = f"{OVERHANGS}/model.onnx"
    (wanted,) = onnxruntime.InferenceSession(path).run(None, {"x": x})
    np.testing.assert_allclose(outputs_of(path, x=x)["y"], wanted, atol=1e-6)
