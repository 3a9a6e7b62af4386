"""MLServer's runtime for an exported model: onnxruntime on one thread."""

import numpy as np
import onnxruntime
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse


class OnnxModel(MLModel):
    async def load(self) -> bool:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(self.settings.parameters.uri, options)
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        arrays = {it.name: NumpyCodec.decode_input(it) for it in payload.inputs}
        scores: np.ndarray = self.session.run(None, arrays)[0]
        outputs = [NumpyCodec.encode_output("prediction", scores)]
        return InferenceResponse(model_name=self.name, outputs=outputs)
