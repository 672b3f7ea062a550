"""An ONNX file, run by ONNX Runtime."""

from __future__ import annotations

import hashlib
import mmap
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trainedon.errors import InputError, ModelError
from trainedon.models.encoder import Access, ModelOptions, Query
from trainedon.models.graph import Graph, Tensor
from trainedon.models.hub import first_line, refuse_adapters
from trainedon.models.local import LocalEncoder
from trainedon.models.pipeline import read_pipeline
from trainedon.models.pooling import Pooling, load_pooling
from trainedon.models.weights import fingerprint

_TYPES = {"float": "float32", "double": "float64", "string": "str"}
_OWN_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "preprocessor_config.json",
    "modules.json",
    "sentence_bert_config.json",
)
# How protobuf spells the entry that names a file of external weights, up to the name's length.
_EXTERNAL = re.compile(rb"\n\x08location\x12([\x01-\x7f])")
_FATAL_ONLY = 4


class OnnxEncoder(LocalEncoder):
    """Takes its preprocessing and pooling from the file's folder, or from the one above."""

    def __init__(self, path: Path, options: ModelOptions) -> None:
        self._session = _start(path, options.device)
        on_cpu = self._session.get_providers()[0] == "CPUExecutionProvider"
        super().__init__(str(path), options.batch_size, on_cpu=on_cpu)
        self.fingerprint = _fingerprint(path)
        own, reading, self._pooling = _own_folder(path), None, None
        if own is not None:
            refuse_adapters(own)
            pipeline = read_pipeline(own)
            own, reading, self._pooling = pipeline.folder, pipeline.reading, load_pooling(pipeline)
        with self._blamed():
            inputs = [_declared(node) for node in self._session.get_inputs()]
            outputs = [node.name for node in self._session.get_outputs()]
            self._graph = Graph(inputs, outputs, self._call, options, own, reading)
            self._graph.probe()
        self._probes += 1
        self.preparer, self.offers = self._graph.preparer, self._graph.offers
        if self._pooling is not None:
            self._fit_pooling(self._pooling)

    def _fit_pooling(self, pooling: Pooling) -> None:
        """An export holds the transformer alone or the steps too, but never what `encode` adds."""
        self._repools = not self._graph.pools or pooling.skips_prompt
        if self._repools and self.offers[0] != "tokens":
            raise ModelError(
                f"{self.name} has no output that the pooling in modules.json can be applied to. "
                "Export its token embeddings, or give the model's folder."
            )
        if (self._repools and repr(pooling) != repr(Pooling())) or pooling.width:
            self.fingerprint = fingerprint(pooling.float(), self.fingerprint + repr(pooling))
        else:
            self._pooling = None

    def _call(self, feed: dict[str, np.ndarray], names: Sequence[str]) -> dict[str, np.ndarray]:
        return dict(zip(names, self._session.run(list(names), feed), strict=True))

    def _answer(self, queries: Sequence[Query], output: Access) -> Sequence[np.ndarray]:
        if output != "pooled" or self._pooling is None:
            return self._graph.answer(queries, output)
        if not self._repools:
            return [one[: self._pooling.width] for one in self._graph.answer(queries, output)]
        answers, prompt = [], getattr(self.preparer, "prompt_length", 0)
        for rows in self._graph.answer(queries, "tokens"):
            real = torch.ones(1, len(rows), dtype=torch.long)
            answers.append(self._pooling(torch.tensor(rows)[None], real, prompt)[0])
        return [one.detach().numpy() for one in answers]

    def close(self) -> None:
        self._session = None


def _start(path: Path, device: str | None) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise ModelError("ONNX files need an extra: pip install 'trainedon[onnx]'") from error

    kind, _, index = str(device or "auto").partition(":")
    has_cuda = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    if kind not in ("auto", "cpu") and not (kind == "cuda" and has_cuda):
        raise InputError(
            f"ONNX Runtime cannot use the device {device!r} here. Leave out --device, "
            "or install onnxruntime-gpu for CUDA."
        )
    providers: list[Any] = ["CPUExecutionProvider"]
    if has_cuda and kind != "cpu":
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": index or "0"}))
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = _FATAL_ONLY
    try:
        return onnxruntime.InferenceSession(path, settings, providers=providers)
    except Exception as error:
        raise ModelError(
            f"Cannot load {path} as ONNX: {first_line(error)} "
            "Check that the file is whole and that any external weights lie beside it."
        ) from error


def _declared(node: Any) -> Tensor:
    element = node.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) else -1 for size in node.shape)
    return Tensor(node.name, _TYPES.get(element, element), shape)


def _own_folder(path: Path) -> str | None:
    """The nearest with the model's other files, unless only the one above has its pipeline."""
    folder = path.absolute().parent
    folders = [folder, folder.parent] if folder.name == "onnx" else [folder]
    found = [one for one in folders if any((one / name).is_file() for name in _OWN_FILES)]
    return next(map(str, sorted(found, key=lambda one: not (one / "modules.json").is_file())), None)


def _fingerprint(path: Path) -> str:
    """Of the file, and of the external weights that it names."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        digest = hashlib.sha256(data)
        names = {data[at.end() : at.end() + ord(at[1])] for at in _EXTERNAL.finditer(data)}
    for name in sorted(names):
        relative = Path(name.decode(errors="replace"))
        inside = not relative.is_absolute() and ".." not in relative.parts
        if inside and (path.parent / relative).is_file():
            with (path.parent / relative).open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
