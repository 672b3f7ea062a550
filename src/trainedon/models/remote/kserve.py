"""The Open Inference Protocol (KServe v2) over REST, which Triton and MLServer speak too."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from typing import Any

import numpy as np

from trainedon.errors import UsageError
from trainedon.models.encoder import Access, ModelOptions, Query
from trainedon.models.graph import Graph, Tensor
from trainedon.models.remote.connection import Connection
from trainedon.models.remote.failures import NoRouteError
from trainedon.models.remote.replies import numbers, untrusted
from trainedon.models.remote.served import Served, only_name
from trainedon.models.remote.window import fit_window

_DTYPES = {
    "BOOL": "bool",
    **{f"INT{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
_DATATYPES = {dtype: datatype for datatype, dtype in _DTYPES.items()}
_BINARY = "FP16"  # JSON cannot hold it, so it goes by the protocol's binary extension
_UNDECLARED = {  # what a model that lists no inputs is sent
    "text": [Tensor("input_ids", "int64", (-1, -1)), Tensor("attention_mask", "int64", (-1, -1))],
    "image": [Tensor("pixel_values", "float32", (-1, 3, -1, -1))],
}


class KServe(Served):
    def __init__(self, connection: Connection, options: ModelOptions) -> None:
        self.route = _route(connection, options.served_name)
        metadata = connection.get(self.route)
        super().__init__(connection, options, [self.route, metadata])
        inputs = [self._tensor(declared) for declared in metadata.get("inputs") or []]
        floats = _floats(metadata.get("outputs") or [])
        self._binary = {one["name"] for one in floats if one["datatype"] == _BINARY}
        outputs = [one["name"] for one in floats]
        self.graph = Graph(inputs or _UNDECLARED[options.kind], outputs, self._infer, options)
        self.graph.probe()
        self._probes += 1
        self.offers, self.preparer = self.graph.offers, self.graph.preparer
        self.batches.size = self.graph.fixed_batch or self.batches.size
        if options.kind == "text" and "pooled" in self.offers:
            whole = self.graph.preparer
            fit_window(self, whole.cut_to, whole.max_length)

    def _tensor(self, declared: dict[str, Any]) -> Tensor:
        dtype = _DTYPES.get(declared["datatype"], "bytes")
        return Tensor(self.address.quote(declared["name"]), dtype, tuple(declared["shape"]))

    def _infer(self, feed: dict[str, np.ndarray], names: Sequence[str]) -> dict[str, np.ndarray]:
        raw = BytesIO()
        body = {"inputs": [_written(name, array, raw) for name, array in feed.items()]}
        if names:
            binary = {"parameters": {"binary_data": True}}
            body["outputs"] = [{"name": n} | (binary if n in self._binary else {}) for n in names]
        reply, tail = self.connection.exchange(f"{self.route}/infer", body, raw.getvalue())
        raw = BytesIO(tail)
        outputs = _floats([_with_data(one, raw) for one in reply["outputs"]])
        found = {self.address.quote(one["name"]): one for one in outputs}
        if missing := set(names) - set(found):
            raise untrusted(f"no output named {self.address.quote(min(missing))}")
        return {
            name: numbers(found[name]["data"]).reshape(found[name]["shape"])
            for name in names or found
        }

    def _ask(self, batch: Sequence[Query], output: Access) -> list[np.ndarray]:
        return self.graph.answer(batch, output)


def _written(name: str, array: np.ndarray, raw: BytesIO) -> dict[str, Any]:
    tensor = {"name": name, "shape": array.shape, "datatype": _DATATYPES[array.dtype.name]}
    if tensor["datatype"] != _BINARY:
        return tensor | {"data": array.ravel().tolist()}
    return tensor | {"parameters": {"binary_data_size": raw.write(array.astype("<f2").tobytes())}}


def _with_data(tensor: dict[str, Any], raw: BytesIO) -> dict[str, Any]:
    """Binary tensors lie end to end, in the order that the reply lists them."""
    size = (tensor.get("parameters") or {}).get("binary_data_size")
    if size is None:
        return tensor
    dtype = np.dtype(_DTYPES.get(tensor["datatype"], "uint8")).newbyteorder("<")
    return tensor | {"data": np.frombuffer(raw.read(size), dtype)}


def _floats(tensors: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Labels and ids among a model's outputs are of no use."""
    return [tensor for tensor in tensors if tensor["datatype"].startswith("FP")]


def _route(connection: Connection, name: str | None) -> str:
    """The path of the model's metadata."""
    address = connection.address
    if "/v2/models/" in address.path:
        return address.root("/infer")
    models = f"{address.root('/v2/models', '/v2')}/v2/models"
    if name:
        return f"{models}/{name}"
    with suppress(NoRouteError):  # only KServe itself lists its models
        return f"{models}/{only_name(connection.get(models)['models'], address)}"
    raise UsageError(
        f"{address.host} does not list its models (404). "
        "End the URL in /v2/models/NAME, or name the model with --served-name."
    )
