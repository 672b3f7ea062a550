"""Serves ONNX files with KServe, each under its file's stem. It runs in KServe's own environment.

Usage: python kserve_app.py PORT FILE...
"""

import sys
from pathlib import Path

import kserve
import onnxruntime
from kserve.protocol.rest.server import RESTServer
from kserve.utils.utils import from_np_dtype

DATATYPES = {"int64": "INT64", "int32": "INT32", "float": "FP32", "float16": "FP16"}


class OnnxModel(kserve.Model):
    def __init__(self, path):
        super().__init__(path.stem)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)
        self.ready = True

    def get_input_types(self):
        return [declare(tensor) for tensor in self.session.get_inputs()]

    def get_output_types(self):
        return [declare(tensor) for tensor in self.session.get_outputs()]

    def predict(self, request, headers=None):
        names = [output.name for output in request.request_outputs or self.session.get_outputs()]
        arrays = self.session.run(names, {one.name: one.as_numpy() for one in request.inputs})
        outputs = [
            kserve.InferOutput(name, list(a.shape), from_np_dtype(a.dtype), a.ravel().tolist())
            for name, a in zip(names, arrays, strict=True)
        ]
        return kserve.InferResponse(
            request.id or "0", self.name, outputs, requested_outputs=request.request_outputs
        )


def declare(tensor):
    shape = [size if isinstance(size, int) else -1 for size in tensor.shape]
    return {"name": tensor.name, "datatype": DATATYPES[tensor.type[7:-1]], "shape": shape}


def main(port, *files):
    models = kserve.ModelServer(enable_grpc=False, enable_latency_logging=False)
    for file in files:
        models.register_model(OnnxModel(Path(file)))
    rest = RESTServer(
        "kserve.model_server:app", models.dataplane, models.model_repository_extension, int(port)
    )
    rest.config.host = "127.0.0.1"  # KServe has no option for this, and listens everywhere
    rest.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
