"""A black box with named inputs and outputs: an ONNX file, a tensor server, a function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainedon.errors import ModelError
from trainedon.models.encoder import ACCESS_LEVELS, Access, ModelOptions, Query
from trainedon.models.local import trial_query
from trainedon.models.outputs import convert_outputs
from trainedon.models.pipeline import Reading
from trainedon.models.processors import fit_grid, image_preparer, require_kind, text_preparer

Call = Callable[[dict[str, np.ndarray], Sequence[str]], Mapping[str, Any]]
_PREFERRED = ("last_hidden_state", "token_embeddings", "sentence_embedding", "logits")
_TEXT_ROLES = {"mask": "mask", "type": "types", "segment": "types", "position": "positions"}
_WIDEST_EMBEDDING = 4096
# Logits are a linear image of a far narrower state, so a few of them can stand for the tokens.
_LOGITS_KEPT = 768


@dataclass(frozen=True)
class Tensor:
    """An input as the model declares it."""

    name: str
    dtype: Any  # anything that `np.dtype` takes
    shape: tuple[int, ...]  # with the batch; -1 where any size will do


class Graph:
    """Feeds queries to the declared inputs, and finds tokens, logits and embeddings in the outputs.

    `call(feed, names)` returns at least the named outputs. `own` is where the model's tokenizer
    or image processor may be. Nothing is called before `probe`.
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[str],
        call: Call,
        options: ModelOptions,
        own: str | None = None,
        reading: Reading | None = None,
    ) -> None:
        self._inputs = _by_role(inputs, options)
        self._outputs, self._call, self._options = outputs, call, options
        self._sources: dict[Access, str] = {}  # the output that serves each level
        self.offers: tuple[Access, ...] = ()
        self.preparer: Any
        shape = self._inputs["ids" if options.kind == "text" else "pixels"].shape
        self.fixed_batch = shape[0] if shape[0] > 0 else None
        self._fixed_length = shape[1] if options.kind == "text" and shape[1] > 0 else None
        self._channels_last = shape[-1] == 3 and shape[1] != 3
        if options.kind == "text":
            self.preparer = text_preparer(options, own, window=self._fixed_length, reading=reading)
        else:
            height, width = shape[1:3] if self._channels_last else shape[2:]
            size = (height, width) if min(height, width) > 0 else None
            self.preparer = image_preparer(options, own, size=size)

    def probe(self) -> dict[str, np.ndarray]:
        """Put one made-up input through, to learn `offers` and the grid. Returns its outputs."""
        query = trial_query(self.preparer, self._options.kind)
        replies = self._call(self._feed([query]), self._outputs)
        found = {name: self._read(values, None) for name, values in replies.items()}
        length = self._fixed_length or len(query.hidden)
        for name in sorted(found, key=lambda name: name not in _PREFERRED):
            if level := self._level(name, found[name], length):
                self._sources.setdefault(level, name)
        if not self._sources:
            shapes = ", ".join(f"{name} {values.shape}" for name, values in found.items())
            raise ModelError(
                f"The model's outputs ({shapes}) are neither one vector an input nor one a token. "
                "Have it return (inputs, width) or (inputs, tokens, width)."
            )
        if "head" in self._sources:
            self._sources.setdefault("tokens", self._sources["head"])
        if "tokens" in self._sources:
            # A pooler that pre-training never used may be random; the tokens' mean never is.
            if self._sources.get("pooled", "pooler_output") == "pooler_output":
                self._sources["pooled"] = self._sources["tokens"]
            if self._options.kind == "image":
                self.preparer = fit_grid(self.preparer, found[self._sources["tokens"]].shape[1])
        self.offers = tuple(level for level in ACCESS_LEVELS if level in self._sources)
        return found

    @property
    def pools(self) -> bool:
        """Whether `pooled` is an output of the model's own, rather than its tokens' mean."""
        return self._sources["pooled"] != self._sources.get("tokens")

    def _level(self, name: str, values: np.ndarray, length: int) -> Access | None:
        if values.ndim == 2:
            return "pooled"
        if self._options.kind == "image":
            return "tokens" if values.shape[1] > 1 else "pooled"
        if values.shape[1] != length:
            return None
        width = values.shape[2]
        scores = "logits" in name or self._options.output_kind in ("logits", "probabilities")
        covers = width >= self.preparer.tokenizer.vocab_size
        return "head" if covers and (scores or width > _WIDEST_EMBEDDING) else "tokens"

    def answer(self, queries: Sequence[Query], output: Access) -> list[np.ndarray]:
        """One batch, in as many calls as the model's shapes demand."""
        source = self._sources[output]
        final = self._sources.get("head") or self._sources["pooled"]
        kind = self._options.output_kind if source == final else None
        answers = {}
        for part in self._split(queries):
            some = [queries[index] for index in part]
            values = self._read(self._call(self._feed(some), [source])[source], kind, len(some))
            if output != "head" and source == self._sources.get("head"):
                values = values[..., :: -(-values.shape[-1] // _LOGITS_KEPT)].copy()
            for index, query, rows in zip(part, some, values, strict=False):
                answers[index] = _shape_answer(rows, query, output)
        return [answers[index] for index in range(len(queries))]

    def _split(self, queries: Sequence[Query]) -> list[list[int]]:
        """Without an attention mask, padding would change the answer, so lengths stay apart."""
        groups: dict[int, list[int]] = {}
        for index, query in enumerate(queries):
            groups.setdefault(0 if "mask" in self._inputs else len(query.hidden), []).append(index)
        size = self.fixed_batch or len(queries)
        return [one[at : at + size] for one in groups.values() for at in range(0, len(one), size)]

    def _feed(self, queries: Sequence[Query]) -> dict[str, np.ndarray]:
        queries = [*queries, *[queries[0]] * ((self.fixed_batch or 0) - len(queries))]
        if self._options.kind == "image":
            pixels = self.preparer.batch(queries)
            arrays = {"pixels": pixels.transpose(0, 2, 3, 1) if self._channels_last else pixels}
        else:
            ids, real = self.preparer.batch(queries, self._fixed_length)
            positions = np.broadcast_to(np.arange(ids.shape[1]), ids.shape)
            arrays = {"ids": ids, "mask": real, "types": 0 * ids, "positions": positions}
        return {
            tensor.name: np.ascontiguousarray(arrays[role], dtype=tensor.dtype)
            for role, tensor in self._inputs.items()
        }

    def _read(self, raw: Any, kind: str | None, count: int = 1) -> np.ndarray:
        if getattr(raw, "ndim", 0) == 4:  # a feature map; its two equal axes are the grid
            last = raw.shape[1] == raw.shape[2] != raw.shape[3]
            raw = raw if last else raw.transpose(0, 2, 3, 1)
            raw = raw.reshape(len(raw), -1, raw.shape[3])
        return convert_outputs(raw, kind, self.fixed_batch or count)


def _shape_answer(rows: np.ndarray, query: Query, output: Access) -> np.ndarray:
    if rows.ndim == 1:
        return rows
    if query.sample.values.ndim == 1:  # a text, which may be padded
        rows = rows[: len(query.hidden)]
    if output == "pooled":
        return rows.mean(axis=0)
    if len(rows) != len(query.hidden):
        raise ModelError(
            f"The model returned {len(rows)} vectors for {len(query.hidden)} tokens. "
            "If it cuts long texts, give its limit with --max-length."
        )
    if output == "tokens":
        return rows
    logits = rows[query.hidden]
    logits -= logits.max(axis=1, keepdims=True)
    truth = logits[np.arange(len(logits)), query.sample.values[query.hidden]]
    return np.log(np.exp(logits).sum(axis=1)) - truth


def _by_role(inputs: Sequence[Tensor], options: ModelOptions) -> dict[str, Tensor]:
    kind = options.kind
    roles = {_role(tensor): tensor for tensor in inputs}
    main, other = ("ids", "pixels") if kind == "text" else ("pixels", "ids")
    if other in roles and main not in roles:
        require_kind("This", "image" if kind == "text" else "text", options)
    allowed = {"ids", *_TEXT_ROLES.values()} if kind == "text" else {"pixels"}
    if main not in roles or len(roles) < len(inputs) or not set(roles) <= allowed:
        listed = ", ".join(f"{t.name} {np.dtype(t.dtype)} {list(t.shape)}" for t in inputs)
        raise ModelError(
            f"The model's inputs ({listed}) cannot be filled. Export it to take input_ids and "
            "attention_mask of shape (batch, tokens), or one batch of float pixels."
        )
    return roles


def _role(tensor: Tensor) -> str:
    kind = np.dtype(tensor.dtype).kind
    if len(tensor.shape) == 4 and kind == "f":
        return "pixels"
    named = (role for word, role in _TEXT_ROLES.items() if word in tensor.name.lower())
    return (
        next(named, "ids" if kind in "iu" else "unknown") if len(tensor.shape) == 2 else "unknown"
    )
